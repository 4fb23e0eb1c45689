/* How transformers loads a model whose linear layers are quantized. A checkpoint does not say, so
 * the answers come from its `model_type` and from the names of its tensors. */
#ifndef QD_ARCH_GUESS_LOADING_H
#define QD_ARCH_GUESS_LOADING_H

#include "arch/model.h"

/* Without a quirk, each module has the name that it has in the file, and each linear layer but a
 * tied lm_head is in the file. */
enum {
    QD_HIDDEN_LINEAR = 1 << 0, /* a linear layer is tied or renamed, so the file has not its name */
    QD_RENAMED_LAYERS = 1 << 1, /* the linear modules of its layers get other names */
    QD_RENAMED = 1 << 2,        /* any module may */
    QD_MOVED = 1 << 3,          /* modules keep their names, but under other parents */
    QD_OTHER_PREFIX = 1 << 4,  /* the file has the base model's prefix and the class not, or back */
    QD_READS_WEIGHTS = 1 << 5, /* initializing it reads `weight`, which a packed layer lacks */
    QD_VISION_READS_WEIGHTS = 1 << 6, /* the same, but only in its vision tower */
    QD_CALLS_ENCODER = 1 << 7,       /* generate() runs the encoder before the first forward pass */
    QD_MERGES_EXPERTS = 1 << 8,      /* the file has a matrix for each expert, the model a stack */
    QD_FROZEN_NORMS = 1 << 9,        /* some norms hold `weight` as a buffer */
    QD_FP8_ONLY = 1 << 10,           /* it joins or splits tensors in a way that suits only fp8 */
    QD_REARRANGED = 1 << 11,         /* the same, in a way that suits no scheme */
    QD_CONV1D = 1 << 12,             /* its layers are linear ones transposed */
    QD_UNTRIED = 1 << 13,            /* nothing is known of its type */
    QD_UNTRIED_REARRANGED = 1 << 14, /* but that it joins or splits tensors */
    QD_SKIPS_HOOKS = 1 << 15,        /* it is run past the hook that would unpack it */
    QD_ONLY_STACKS = 1 << 16,        /* it does not merge experts that the file has apart */
};

unsigned qd_quirks_of(const qd_model *model);
/* Of one `model_type`, whatever its class and the models inside it. */
unsigned qd_quirks_of_type(const char *model_type);

bool qd_is_expert(const qd_tensor *tensor);
bool qd_is_in_layer(const qd_tensor *tensor);
bool qd_is_in_vision_tower(const qd_tensor *tensor);

enum { QD_MAX_FUSED = 3 };

/* Places in a checkpoint. */
typedef struct qd_fused {
    size_t count, of[QD_MAX_FUSED];
} qd_fused;

/* The matrices that vLLM joins with this one of the checkpoint, itself among them. */
qd_fused qd_fused_with(const qd_checkpoint *checkpoint, const qd_tensor *tensor);

/* vLLM runs all experts of a layer with one scheme. Gives the place of the first one's down matrix
 * for any of their matrices, and a tensor's own place otherwise. */
size_t qd_first_expert(const qd_checkpoint *checkpoint, const qd_tensor *tensor);

/* The name of the output layer, if the model may have it though its file does not; else NULL. */
const char *qd_absent_output(const qd_model *model, bool wherever);

/* Returns an array of Python regexes which match the modules called `names` in the file, after
 * transformers has moved them or changed their prefix. NULL if memory ran out. */
json_t *qd_module_patterns(const json_t *names, unsigned quirks);

#endif
