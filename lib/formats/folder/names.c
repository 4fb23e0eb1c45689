/* scripts/write_tables.py writes these lists for the Python client and the page. */
#include "formats/folder/names.h"

#include <fnmatch.h>
#include <jansson.h>
#include <limits.h>
#include <stdio.h>

enum {
    MAX_NAME_BYTES = 99, /* what one tar header holds */
    MAX_DEPTH = 3,       /* of subfolders */
};

/* clang-format off */
static const char *const ignored_folders[] = {"__MACOSX", "__pycache__", NULL};
static const char *const training_folders[] = {
    "checkpoint-*", "tmp-checkpoint-*", "pytorch_model_fsdp*", "optimizer*",
    "runs", "logs", "lightning_logs", "tensorboard", "wandb", "mlruns", NULL};
static const char *const export_folders[] = {"onnx", "openvino", "coreml", "*.mlpackage", NULL};

static const char *const ignored_files[] = {
    "README.md", "*.png", "*.jpg", "*.jpeg", "*.gif", "*.webp", "*.svg", "*.mp4", "*.pdf", "*.pyc",
    "Thumbs.db", "desktop.ini", NULL};
static const char *const training_files[] = {
    "optimizer*.pt", "optimizer*.pth", "optimizer*.bin", "optimizer*.safetensors", "scheduler*.pt",
    "scheduler*.bin", "scaler.pt", "sampler*.bin", "rng_state*.pth", "random_states_*.pkl",
    "training_args.*", "trainer_state.json", "all_results.json", "train_results.json",
    "eval_results.json", "*optim_states.pt", "zero_pp_rank_*", "zero_to_fp32.py", "latest",
    "*.distcp", "pytorch_model_fsdp*_rank*.bin", "*.tfevents.*", "*.log", "*.jsonl", "*.parquet",
    "*.arrow", "*.out", "*.err", NULL};
static const char *const adapter_files[] = {"adapter_config.json", "adapter_model.*", NULL};
static const char *const weights_files[] = {
    "*.safetensors", "*.index.json", "*.index.*.json", "*.bin", "*.pt", "*.pth", "*.ckpt", "*.gguf",
    "*.np[yz]", "*.h5", "*.keras", "*.msgpack", "*.ot", "*.onnx", "*.onnx?data", "*.tflite",
    "*.mlmodel", "*.nemo", "*.tar", "*.zip", "*.gz", "*.safetensors.*", "*.bin.*", NULL};
static const char *const settings_files[] = {
    "config.json", "generation_config.json", "*processor_config.json", "tokenizer.json",
    "tokenizer.[0-9]*.json", "*tokenizer_config.json", "special_tokens_map.json",
    "added_tokens.json", "normalizer.json", "vocab.json", "vocab.txt", "*_vocab.json",
    "*_vocab_v*.txt", "vocab-*.json", "merges.txt", "*.model", "tokenizer.model.v*", "*.tiktoken",
    "*.spm", "*.tokenizer", "bpe.codes", "dict.txt", "byte_maps.json", "emoji.json",
    "word_shape.json", "word_pronunciation.json", "tekken.json", "chat_template.jinja",
    "chat_template.json", "modules.json", "sentence_*_config.json",
    "config_sentence_transformers.json", "LICEN[CS]E", "LICEN[CS]E[.-]*", "[Ll]icen[cs]e",
    "[Ll]icen[cs]e.md", "[Ll]icen[cs]e.txt", "*_LICENSE*", "NOTICE*", "Notice", "COPYING*",
    "USE_POLICY.md", NULL};
/* clang-format on */

bool qd_name_matches(const char *glob, const char *name) {
    return !fnmatch(glob, name, FNM_PERIOD | FNM_PATHNAME);
}

static bool matches_any(const char *const *globs, const char *name) {
    while (*globs && !qd_name_matches(*globs, name))
        globs++;
    return *globs != NULL;
}

const char *qd_base_name(const char *path) {
    return strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
}

static qd_file_kind kind_of_folder(const char *step) {
    if (*step == '.' || matches_any(ignored_folders, step))
        return QD_FILE_IGNORED;
    if (matches_any(training_folders, step))
        return QD_FILE_TRAINING;
    return matches_any(export_folders, step) || matches_any(weights_files, step) ? QD_FILE_WEIGHTS
                                                                                 : QD_FILE_OTHER;
}

qd_file_kind qd_kind_of_file(const char *name) {
    const char *base = name;
    for (const char *slash; (slash = strchr(base, '/')); base = slash + 1) {
        char step[NAME_MAX + 1];
        snprintf(step, sizeof step, "%.*s", (int)QD_MIN(slash - base, NAME_MAX), base);
        qd_file_kind kind = kind_of_folder(step);
        if (kind != QD_FILE_OTHER)
            return kind;
    }
    if (*base == '.' || matches_any(ignored_files, base))
        return QD_FILE_IGNORED;
    if (matches_any(training_files, base))
        return QD_FILE_TRAINING;
    if (matches_any(adapter_files, name))
        return QD_FILE_ADAPTER;
    if (matches_any(weights_files, base))
        return QD_FILE_WEIGHTS;
    return matches_any(settings_files, name) && qd_is_portable(name) ? QD_FILE_SETTINGS
                                                                     : QD_FILE_OTHER;
}

bool qd_is_portable(const char *name) {
    size_t depth = 0;
    for (const char *at = name; *at; at++) {
        bool begins_step = at == name || at[-1] == '/';
        if ((unsigned char)*at < ' ' || strchr("\\:*?\"<>|\x7f", *at) ||
            (begins_step && strchr("./", *at)))
            return false;
        depth += *at == '/';
    }
    json_t *text = json_string(name); /* which refuses what is not UTF-8 */
    bool is_text = text != NULL;
    json_decref(text);
    return is_text && *name && depth <= MAX_DEPTH && strlen(name) <= MAX_NAME_BYTES;
}

bool qd_stays_inside(const char *path) {
    for (const char *step = path;; step += strcspn(step, "/\\") + 1) {
        size_t length = strcspn(step, "/\\");
        if (length == 0 || (length == 2 && !memcmp(step, "..", 2)))
            return false;
        if (!step[length])
            return true;
    }
}

bool qd_is_index(const char *name) {
    return qd_name_matches("*.index.json", name) || qd_name_matches("*.index.*.json", name);
}

bool qd_is_later_part(const char *name) {
    return qd_name_matches(QD_SPLIT_GGUF, name) &&
           !qd_name_matches("*-00001-of" QD_PART_NUMBER ".gguf", name);
}

bool qd_folder_enters(const char *name) {
    return qd_kind_of_file(name) == QD_FILE_OTHER && qd_is_portable(name);
}
