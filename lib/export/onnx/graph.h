/* A copy of an ONNX model that is rewritten to use quantized weights. aliases.c finds the names of
 * each weight, uses.c what it is for, forms.c which operators can take it quantized, and
 * activations.c what a static model rounds besides. rewrite.c then changes the main graph and its
 * subgraphs. */
#ifndef QD_EXPORT_ONNX_GRAPH_H
#define QD_EXPORT_ONNX_GRAPH_H

#include "export/target.h"
#include "formats/onnx/onnx.h"

/* ONNX Runtime's own operators. */
#define QD_ORT_DOMAIN "com.microsoft"

typedef enum qd_onnx_role {
    QD_ONNX_UNUSED,
    /* Every use is this one. */
    QD_ONNX_LINEAR, /* the second input of MatMul, or of a plain Gemm */
    QD_ONNX_TABLE,  /* of Gather */
    QD_ONNX_CONV,
    QD_ONNX_WEIGHT, /* every use is as some operator's weight */
    QD_ONNX_OTHER,
} qd_onnx_role;

typedef enum qd_onnx_form {
    QD_ONNX_KEPT,
    QD_ONNX_DECODED, /* the graph makes floats of it again, which a runtime does once as it loads */
    QD_ONNX_DYNAMIC, /* for DynamicQuantizeLinear and MatMulInteger */
    QD_ONNX_STATIC,  /* for DequantizeLinear, beside inputs that are rounded at fixed scales */
    QD_ONNX_ROWS,    /* a table whose rows are decoded once they are gathered */
    QD_ONNX_GROUPS,  /* for MatMulNBits or GatherBlockQuantized */
} qd_onnx_form;

/* Each channel of a product's input is divided by a factor, and its weights are multiplied by it.
 */
typedef struct qd_onnx_smoothing {
    char *name;    /* of the quotient */
    bool is_added; /* to the new graph */
    size_t count;
    float factors[];
} qd_onnx_smoothing;

typedef struct qd_onnx_weight {
    const qd_tensor *stored;
    Qd__Tensor *message;
    qd_onnx_role role;
    int axis;             /* of its output channels */
    const char *other_op; /* the first operator that made its role QD_ONNX_OTHER, or NULL */
    qd_list nodes;        /* Qd__Node *: those that use it */
    bool is_used_inside;  /* by a subgraph, whose values no calibration sees */
    qd_dtype used_as;     /* its dtype when it reaches them */
    qd_onnx_form form;
    qd_tensor
        view; /* what is quantized: as the form's operator wants it, and a kernel as a matrix */
    qd_strides strides;           /* of that, if it is transposed */
    qd_onnx_smoothing *smoothing; /* or NULL */
    qd_placed *placed;            /* once it is being written; NULL if it stays in the model */
    char *inputs[3];   /* the names of its codes, scales and zero points, as they are added */
    char *dequantized; /* and of a static weight's floats */
} qd_onnx_weight;

/* A value of the graph that is rounded to uint8. */
typedef struct qd_onnx_activation {
    float scale;
    int32_t zero_point;
    bool at_source; /* for all its readers, and not only for those with a static weight */
    char *rounded;  /* its name afterwards, once the nodes for that are added */
} qd_onnx_activation;

/* A value that is a weight, perhaps after nodes that only pass it on. */
typedef struct qd_onnx_alias {
    qd_onnx_weight *weight; /* NULL if the value is none */
    qd_dtype dtype;
    bool is_transposed;
    bool is_reshaped; /* in any other way */
} qd_onnx_alias;

/* The names of one graph. A subgraph sees those of the graphs around it, but not its siblings',
 * which may be the same. */
typedef struct qd_onnx_scope {
    json_t *aliases;        /* from a name to an alias; or to null, where it hides an outer one */
    json_t *dynamic_inputs; /* from a name to the place of its DynamicQuantizeLinear */
    struct qd_onnx_scope *outer;
} qd_onnx_scope;

typedef struct qd_onnx_graph {
    qd_onnx onnx;
    const qd_checkpoint *given;
    int64_t opset;
    qd_onnx_weight *weights;    /* one for each of the given tensors */
    qd_onnx_scope main, *scope; /* the second is the first, but while a subgraph is entered */
    json_t *readers;            /* from a name to the index of its one reader, or else to null */
    json_t *activations;        /* from a name to its place in `rounded` */
    qd_list rounded;            /* qd_onnx_activation */
    json_t *smoothed;           /* from a name to the first weight that sought a smoothing for it */
    json_t *names;              /* all that are taken */
    size_t renamed;             /* how often a new name was taken already */
    qd_list nodes, initializers; /* of the graph that is being rewritten */
    bool uses_ort_domain;
} qd_onnx_graph;

/* Of a checkpoint that the target has prepared. */
static inline qd_onnx_graph *qd_onnx_graph_of(const qd_checkpoint *prepared) {
    return (qd_onnx_graph *)prepared->onnx;
}

/* Of one of the plan's tensors. */
static inline qd_onnx_weight *qd_onnx_weight_for(const qd_onnx_graph *g, const qd_tensor *tensor) {
    return &g->weights[qd_tensor_named(g->given, tensor->name) - qd_tensor_at(g->given, 0)];
}

static inline Qd__Node *qd_onnx_user(const qd_onnx_weight *weight, size_t index) {
    return ((Qd__Node **)weight->nodes.items)[index];
}

/* The value that the node multiplies the weight by. */
static inline char *qd_onnx_input_of(const qd_onnx_weight *weight, const Qd__Node *node) {
    return weight->smoothing ? weight->smoothing->name : node->input[0];
}

/* ---- aliases.c ---- */

/* Makes `scope` the current one, with the graph's aliases. It must be left, after a failure too. */
bool qd_onnx_enter(qd_onnx_graph *g, const Qd__Graph *graph, qd_onnx_scope *scope, qd_error *error);
void qd_onnx_leave(qd_onnx_graph *g);

qd_onnx_alias qd_onnx_alias_of(const qd_onnx_graph *g, const char *name);
/* NULL if the value is none. */
static inline qd_onnx_weight *qd_onnx_weight_named(const qd_onnx_graph *g, const char *name) {
    return qd_onnx_alias_of(g, name).weight;
}
/* Whether the node does no more than give a weight another name, dtype or shape. */
bool qd_onnx_is_alias(const qd_onnx_graph *g, const Qd__Node *node);

/* Calls `visit` for each graph among the node's attributes, until it returns false. */
bool qd_onnx_each_subgraph(const Qd__Node *node, qd_onnx_visitor *visit, void *context);

/* ---- uses.c ---- */

/* It leaves the main graph entered. */
bool qd_onnx_find_uses(qd_onnx_graph *g, qd_error *error);

/* The one node that reads a value, or NULL. */
Qd__Node *qd_onnx_only_reader(const qd_onnx_graph *g, const char *name);
/* The input, of the weight's node or of the Add after it, that is a constant of f32 with a number
 * for each output channel. NULL if there is none. */
char **qd_onnx_bias_of(const qd_onnx_graph *g, const qd_onnx_weight *weight, const Qd__Node *node);

/* ---- forms.c ---- */

bool qd_onnx_check_recipe(const qd_recipe *recipe, qd_error *error);
/* Gives the weight its form, and changes the recipe into one that the form takes. It is static if
 * it can be and `has_ranges`. */
bool qd_onnx_choose_form(const qd_onnx_graph *g, qd_onnx_weight *weight, bool has_ranges,
                         qd_recipe *recipe, qd_list *warnings, qd_error *error);
/* Whether the ranges of its inputs would be of use. */
bool qd_onnx_can_be_static(const qd_onnx_graph *g, const qd_onnx_weight *weight,
                           const qd_recipe *recipe);
/* Objects if much of the model stays in floats for no reason that the request gave. */
qd_review qd_onnx_review;

/* ---- activations.c ---- */

/* Leaves the scale 0 if there is no range for this name. The smoothing may be NULL. */
typedef bool qd_onnx_fitter(void *context, const char *name, const qd_onnx_smoothing *,
                            qd_onnx_activation *, qd_error *);
/* Once all weights have their forms. */
bool qd_onnx_choose_activations(qd_onnx_graph *g, qd_onnx_fitter *fit, void *context,
                                qd_error *error);
/* NULL if the value stays as it is. */
qd_onnx_activation *qd_onnx_activation_named(const qd_onnx_graph *g, const char *name);

/* ---- rewrite.c ---- */

/* Every weight with a form must be placed. */
void qd_onnx_rewrite(qd_onnx_graph *g);

#endif
