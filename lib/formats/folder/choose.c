#include "formats/folder/names.h"

/* Folders often hold the same weights twice. The first kind that is there wins. */
static const struct {
    const char *glob;
    bool alone; /* two of these are two models */
} weights[] = {
    {"model.safetensors", true},
    {"model.safetensors.index.json", true},
    {"*.safetensors.index.json", true},
    {"*.safetensors", false},
    {"pytorch_model.bin.index.json", true},
    {"pytorch_model*.bin", false},
    {"*.gguf", true},
    {"*.np[yz]", false},
    {"*.pt", true},
    {"*.pth", true},
    {"*.ckpt", true},
};

bool qd_folder_choose(const char *const *names, size_t count, bool *wanted, qd_error *error) {
    const char *found = NULL;
    for (size_t i = 0; i < count; i++)
        wanted[i] = qd_is_extra(names[i]);
    for (size_t kind = 0; !found && kind < QD_COUNT(weights); kind++) {
        for (size_t i = 0; i < count; i++) {
            if (!qd_name_matches(weights[kind].glob, names[i]) || qd_is_later_part(names[i]))
                continue;
            if (found && weights[kind].alone)
                return qd_fail(
                    error, QD_UNSUPPORTED_MODEL,
                    "the folder holds several models, such as '%.150s' and '%.150s'; name one file",
                    found, names[i]);
            found = names[i];
            wanted[i] = true;
        }
    }
    return found || qd_fail(error, QD_EMPTY_INPUT,
                            "the folder holds no safetensors, PyTorch, GGUF or NumPy weights");
}
