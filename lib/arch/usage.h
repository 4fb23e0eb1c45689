/* What a tensor is for, as a description or a guess tells it. */
#ifndef QD_ARCH_USAGE_H
#define QD_ARCH_USAGE_H

#include "arch/description.h"

typedef struct qd_usage {
    qd_role role;
    uint64_t layer;
    const qd_tensor_spec *spec; /* NULL if the rest is a guess */
    bool is_apart;              /* it is the tensor of this expert alone */
    uint64_t expert;
} qd_usage;

/* The kind of PyTorch module that holds a tensor, which decides whether a loader can unpack it. */
typedef enum qd_module {
    QD_UNKNOWN_MODULE,
    QD_LINEAR_MODULE,
    QD_OUTPUT_MODULE,     /* linear, but it may share its weights with the embeddings */
    QD_PLAIN_MODULE,      /* embeddings and routers, which loaders take only as they are */
    QD_REARRANGED_MODULE, /* linear, but transformers splits or permutes it as it loads */
} qd_module;

#endif
