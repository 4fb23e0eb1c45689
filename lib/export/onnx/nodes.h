/* Adding to the graph that is being rewritten. Once memory has run out these do nothing, and the
 * model has a fault, so that callers need not check each step. */
#ifndef QD_EXPORT_ONNX_NODES_H
#define QD_EXPORT_ONNX_NODES_H

#include "export/onnx/graph.h"

/* Notes the names that the model has. */
void qd_onnx_take_names(qd_onnx_graph *g);
/* One that nothing else has. */
char *qd_onnx_new_name(qd_onnx_graph *g, const char *stem, const char *suffix);

void qd_onnx_keep(qd_onnx_graph *g, qd_list *list, void *message);

/* The inputs end with the first NULL. Returns `output`. */
#define QD_ONNX_NODE(g, op_type, output, ...)                                                      \
    qd_onnx_add_node(g, op_type, output, (char *[]){__VA_ARGS__, NULL})
char *qd_onnx_add_node(qd_onnx_graph *g, const char *op_type, char *output, char *const *inputs);
/* These change the node that was added last. */
void qd_onnx_set_integer(qd_onnx_graph *g, const char *attribute, int64_t value);
void qd_onnx_set_ort_domain(qd_onnx_graph *g);
void qd_onnx_set_name(qd_onnx_graph *g, char *name);
/* Gives it more outputs. */
void qd_onnx_add_output(qd_onnx_graph *g, char *output);

/* An initializer that holds one value throughout. All three return `name`. */
char *qd_onnx_add_constant(qd_onnx_graph *g, char *name, qd_dtype dtype, const qd_shape *shape,
                           const void *value);
/* One that points to values in the model's memory. */
char *qd_onnx_add_vector(qd_onnx_graph *g, char *name, float *values, size_t count);
/* One whose values the run writes, at the offset that `place` gets. */
char *qd_onnx_add_part(qd_onnx_graph *g, char *name, qd_dtype dtype, const qd_shape *shape,
                       uint64_t *place);

#endif
