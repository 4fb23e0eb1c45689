/* What PyTorch's two containers share: a pickle whose tensors are views of numbered storages. */
#ifndef QD_FORMATS_TORCH_TORCH_H
#define QD_FORMATS_TORCH_TORCH_H

#include "formats/archive/zip.h"
#include "formats/torch/pickle.h"

enum { QD_STORAGE_KEY_BYTES = 64 };

typedef struct qd_storage_id {
    char key[QD_STORAGE_KEY_BYTES];
    const qd_py *type;
    size_t element_bytes;
    qd_dtype dtype; /* QD_DTYPE_COUNT if quantd has none like it */
} qd_storage_id;

typedef struct qd_torch qd_torch;
struct qd_torch {
    qd_checkpoint *checkpoint;
    const qd_source *file;
    bool big_endian;
    /* Adds `tensor`, whose offset counts from the start of that storage, to the checkpoint. */
    bool (*add)(const qd_torch *, const char *key, const char *name, qd_tensor *, qd_error *);
    void *context;  /* for `add` */
    uint64_t bytes; /* of the tensors so far */
};

/* `pickle` is the member FOLDER/data.pkl. */
bool qd_read_torch_zip(qd_zip *zip, size_t pickle, const qd_hints *hints, qd_error *error);

/* Adds the tensors of the model in `root`. `name` is for a tensor that is all there is. */
bool qd_torch_walk(qd_torch *torch, qd_py *root, const char *name, qd_error *error);

bool qd_torch_is_tensor(const qd_py *value);
bool qd_torch_add(qd_torch *torch, const qd_py *value, const char *name, qd_error *error);
bool qd_torch_storage(const qd_py *persistent, qd_storage_id *storage, qd_error *error);
bool qd_torch_key(const qd_py *text, char key[QD_STORAGE_KEY_BYTES], qd_error *error);

#endif
