/* What torch.save writes: a zip archive of one folder, under any name.
 *
 *     FOLDER/data.pkl    the pickle
 *     FOLDER/data/KEY    the bytes of each storage
 *     FOLDER/byteorder   "little" or "big"; little if it is missing */
#include <stdio.h>

#include "formats/torch/torch.h"

enum { MAX_FOLDER_BYTES = 1024 };

typedef struct folder {
    qd_zip *zip;
    const char *name;
    int length; /* with the slash */
} folder;

static bool find(const folder *f, const char *name, const char *key, size_t *index) {
    char path[MAX_FOLDER_BYTES + 2 * QD_STORAGE_KEY_BYTES];
    snprintf(path, sizeof path, "%.*s%s%s", f->length, f->name, name, key);
    return qd_zip_find(f->zip, path, index);
}

static bool add(const qd_torch *torch, const char *key, const char *name, qd_tensor *tensor,
                qd_error *error) {
    const folder *f = torch->context;
    qd_checkpoint *checkpoint = torch->checkpoint;
    size_t index, place = checkpoint->tensors.count;
    if (!find(f, "data/", key, &index))
        return qd_fail(error, QD_MALFORMED_FILE, "tensor '%.200s': its member data/%s is missing",
                       name, key);
    tensor->parts[QD_CODES].source = qd_zip_member(f->zip, index, error);
    return tensor->parts[QD_CODES].source && qd_checkpoint_add(checkpoint, name, tensor, error) &&
           (qd_zip_settle(f->zip, index, qd_tensor_at(checkpoint, place), error) ||
            qd_blame(error, "tensor", name));
}

static bool read_byte_order(const folder *f, bool *big_endian, qd_error *error) {
    size_t index;
    char text[QD_HEAD_BYTES + 1] = "";
    if (!find(f, "byteorder", "", &index))
        return true;
    const qd_source *source = qd_zip_member(f->zip, index, error);
    if (!source || !qd_read_head(source, (uint8_t *)text, error))
        return false;
    *big_endian = !strcmp(text, "big");
    return *big_endian || !strcmp(text, "little") ||
           qd_fail(error, QD_MALFORMED_FILE, "its byteorder is neither little nor big");
}

bool qd_read_torch_zip(qd_zip *zip, size_t pickle, const qd_hints *hints, qd_error *error) {
    const char *name = qd_zip_name(zip, pickle);
    folder f = {zip, name, (int)strcspn(name, "/") + 1};
    qd_torch torch = {zip->checkpoint, zip->file, .add = add, .context = &f};
    size_t index;
    if (f.length > MAX_FOLDER_BYTES)
        return qd_fail(error, QD_TOO_LARGE, "the name of its folder may take at most %d bytes",
                       MAX_FOLDER_BYTES);
    if (find(&f, "constants.pkl", "", &index))
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "it is a TorchScript program; save torch.jit.load(FILE).state_dict() with "
                       "torch.save");
    const qd_source *source = qd_zip_member(zip, pickle, error);
    qd_pickles pickles = {0};
    bool ok = source && read_byte_order(&f, &torch.big_endian, error) &&
              qd_pickles_open(&pickles, source, error);
    qd_py *root = ok ? qd_unpickle(&pickles, error) : NULL;
    ok = root && qd_torch_walk(&torch, root, hints->name, error);
    qd_pickles_free(&pickles);
    return ok;
}
