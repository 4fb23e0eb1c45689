/* The values of `format`. A target knows what its runtime wants of a model, and leaves the bytes to
 * a writer. */
#ifndef QD_EXPORT_TARGET_H
#define QD_EXPORT_TARGET_H

#include "arch/model.h"
#include "formats/writer.h"

/* Checks the model, and may give a checkpoint to plan from instead, which points into `given`. The
 * caller frees that, after a failure too. */
typedef bool qd_prepare(const qd_checkpoint *given, qd_checkpoint **prepared, qd_error *error);

/* Notes in the model what `adapt` needs to know of all its tensors together. */
typedef void qd_study(qd_model *model);

/* Changes the recipe that a tensor is about to get into one that the runtime can load. */
typedef bool qd_adapt(const qd_model *model, const qd_tensor *tensor, qd_recipe *recipe,
                      qd_list *warnings, qd_error *error);

/* Judges the planned tensors as a whole: fails, or warns, if the runtime could not load them. */
typedef bool qd_review(const qd_contents *contents, qd_list *warnings, qd_error *error);

/* What the runtime gives a scheme to, and so what a plan has to choose for. */
typedef enum qd_target_unit {
    QD_TENSORS,
    QD_LINEAR_LAYERS, /* which it builds from the config, and may fuse */
    QD_GRAPH_NODES,   /* whose graph says what each weight is for */
} qd_target_unit;

typedef struct qd_target {
    const char *name, *extension;
    unsigned operations;
    qd_target_unit unit;
    bool takes_presets;     /* it can tell the runtime how to round inputs and the KV cache */
    bool splits;            /* into parts of `split_size` */
    bool has_external_data; /* the weights may go to a file of their own */
    bool has_scale_tensors; /* a matrix's blocks may have a `.scale` tensor beside them */
    qd_prepare *prepare;    /* optional */
    qd_study *study;        /* optional */
    qd_adapt *adapt;        /* optional */
    qd_review *review;      /* optional */
    qd_writer *write;
} qd_target;

extern const qd_target qd_gguf_target, qd_compressed_target, qd_onnx_target;
/* Ends with NULL. */
extern const qd_target *const qd_targets[];
/* The one to use when the request names none. */
const qd_target *qd_default_target(const qd_checkpoint *checkpoint, qd_operation operation);

#endif
