/* An ONNX model in memory, as protobuf-c's messages. It has gaps in place of the values of all but
 * the smallest tensors, which stay in their files. */
#ifndef QD_FORMATS_ONNX_ONNX_H
#define QD_FORMATS_ONNX_ONNX_H

#include "formats/formats.h"
#include "formats/writer.h"
#include "onnx.pb-c.h"

/* Fields of a tensor, by number. */
enum { QD_ONNX_FLOAT_DATA = 4, QD_ONNX_RAW_DATA = 9, QD_ONNX_GAP = 536870001 };
enum { QD_ONNX_EXTERNAL = 1 };
/* Values of fewer bytes stay in the model: shape inference does not look into other files. */
enum { QD_ONNX_GAP_BYTES = 1024 };

typedef struct qd_onnx_gap {
    uint64_t field, bytes;
    union {
        uint64_t offset; /* in the file that was read */
        uint64_t *place; /* of one to write: gets the offset in the image */
    };
} qd_onnx_gap;

/* All zero is empty. Everything that the model points to is freed with the arena. */
struct qd_onnx {
    Qd__Model *model;
    qd_arena arena;
    uint8_t *spare;
    size_t spare_bytes, used_bytes;
    qd_error fault; /* of the first allocation that failed; else no code */
};

extern const qd_reader qd_onnx_reader;

bool qd_onnx_load(qd_onnx *onnx, const qd_source *source, qd_error *error);
bool qd_onnx_copy(qd_onnx *copy, const qd_onnx *onnx, qd_error *error);
/* Zeroed memory, or NULL and a fault. */
void *qd_onnx_allocate(qd_onnx *onnx, size_t bytes);

/* Calls `visit` for each message of this type in or below `root`, until it returns false. */
typedef bool qd_onnx_visitor(void *context, void *message);
bool qd_onnx_each(void *root, const ProtobufCMessageDescriptor *type, qd_onnx_visitor *visit,
                  void *context);

/* Whether it is this operator of ONNX's own. */
bool qd_onnx_is(const Qd__Node *node, const char *op_type);
/* The version of ONNX's own operators, or 0. */
int64_t qd_onnx_opset(const Qd__Model *model);
/* NULL if there is none. */
const Qd__Attribute *qd_onnx_attribute(const Qd__Node *node, const char *name);
/* The tensor that a Constant node gives, or NULL. */
Qd__Tensor *qd_onnx_constant(const Qd__Node *node);
/* ONNX's number for a dtype, or 0. */
int32_t qd_onnx_type(qd_dtype dtype);

static inline bool qd_onnx_is_external(const Qd__Tensor *tensor) {
    return tensor->data_location == QD_ONNX_EXTERNAL;
}
/* Adds the files that hold the model's external data, as qd_list_companions() does. */
bool qd_onnx_list_data(const qd_file *file, json_t *companions, qd_error *error);

/* ---- Writing ---- */

/* Replaces the tensor's values by `bytes` that are written later, at the offset that `place` gets.
 */
void qd_onnx_leave_gap(qd_onnx *onnx, Qd__Tensor *tensor, uint64_t bytes, uint64_t *place);
/* Every gap must be from qd_onnx_leave_gap(). The image is one file if it can be, and else, or if
 * `external`, a tar of the model and of its values under `data_name`, if it has any to move. */
bool qd_onnx_place(qd_onnx *onnx, bool external, const char *data_name, qd_image *image,
                   qd_error *error);

#endif
