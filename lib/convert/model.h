/* A model while it is converted, and the steps of that. */
#ifndef QD_CONVERT_MODEL_H
#define QD_CONVERT_MODEL_H

#include "formats/folder/folder.h"
#include "formats/gguf/gguf.h"
#include "formats/json/settings.h"

/* The tensors that only some models have. */
enum {
    QD_QKV_BIASES = 1,
    QD_OUTPUT_BIAS = 2,
    QD_MLP_BIASES = 4,
    QD_HEAD_NORMS = 8,
    QD_OWN_HEAD = 16, /* lm_head is not the embeddings */
};

typedef struct qd_architecture {
    const char *class_name, *name; /* in transformers, and in GGUF */
    unsigned parts;                /* that it always has */
    unsigned optional_parts;       /* that config.json may turn on and llama.cpp loads */
    double context, head_dim;      /* transformers' defaults; 0 is hidden_size / heads */
    bool is_llama;                 /* RoPE turns neighbours, not halves, and takes rope_freqs */
    bool ties_head_dim;            /* it can only be hidden_size / heads */
} qd_architecture;

typedef enum qd_size {
    QD_NO_SIZE,
    QD_LAYERS,
    QD_CONTEXT,
    QD_TOKENS,
    QD_WIDTH,
    QD_MLP_WIDTH,
    QD_HEADS,
    QD_KV_HEADS,
    QD_HEAD_WIDTH,
    QD_Q_WIDTH,
    QD_KV_WIDTH,
    QD_SIZE_COUNT
} qd_size;

typedef struct qd_model {
    const qd_checkpoint *folder;
    qd_checkpoint *converted;
    const json_t *config; /* the folder's */
    const qd_architecture *architecture;
    uint64_t sizes[QD_SIZE_COUNT];
    unsigned parts;
    qd_metadata header;
} qd_model;

/* In this order. */
bool qd_convert_config(qd_model *model, qd_error *error);
bool qd_convert_tensors(qd_model *model, qd_error *error);
bool qd_convert_rope(qd_model *model, qd_error *error);

/* ---- Settings: members of JSON objects, where null is the same as absent ---- */

/* A number above 0 that fits the GGUF type. With a `fallback` of 0, it must be there. */
bool qd_setting_number(const json_t *object, const char *name, unsigned type, double fallback,
                       double *value, qd_error *error);

/* A number that goes into the metadata as it is, if it is there. Lists end with a NULL name. */
typedef struct qd_copied {
    const char *name, *key;
    unsigned type;
} qd_copied;
bool qd_copy_settings(qd_metadata *h, const char *prefix, const json_t *object,
                      const qd_copied *list, qd_error *error);

/* Fails for a setting that would change the model in a way that GGUF cannot say. */
bool qd_check_settings(const json_t *object, qd_error *error);

#endif
