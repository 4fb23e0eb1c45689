/* What a language model's tensors are for, as their names in GGUF or transformers tell. */
#ifndef QD_PLAN_ROLES_H
#define QD_PLAN_ROLES_H

#include "formats/checkpoint.h"

typedef enum qd_role {
    QD_OTHER_ROLE,
    QD_EMBEDDING,
    QD_OUTPUT, /* also embeddings that are tied to it */
    QD_QUERY,
    QD_KEY,
    QD_VALUE,
    QD_FUSED_VALUE, /* with the queries or keys */
    QD_ATTENTION_OUTPUT,
    QD_GATE,
    QD_UP,
    QD_DOWN,
    QD_ROLE_COUNT
} qd_role;

typedef struct qd_part_played {
    qd_role role;
    uint64_t layer;
} qd_part_played;

enum { QD_MAX_LAYERS = 1024 };

typedef struct qd_roles {
    const qd_checkpoint *checkpoint;
    qd_part_played *of; /* each tensor's */
    uint64_t counts[QD_ROLE_COUNT], layers;
    uint64_t values_before[QD_MAX_LAYERS + 1];    /* the layers below each that have values */
    uint64_t rows[QD_ROLE_COUNT], experts, width; /* the last is the columns of fused values */
    bool is_llama, is_qwen2, is_falcon;           /* as GGUF says */
} qd_roles;

/* The caller frees `of`. */
bool qd_roles_init(qd_roles *roles, const qd_checkpoint *checkpoint, qd_error *error);

/* What the norm before a tensor says of the mean square of each column's input. Leaves `*squares`
 * NULL if there is no such norm; else the caller frees it. */
bool qd_input_squares(const qd_roles *roles, size_t index, float **squares, qd_error *error);

#endif
