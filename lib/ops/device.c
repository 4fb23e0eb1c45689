#include "ops/device.h"

static bool copy(const qd_device *device, qd_matrix buffer, qd_access access, float *host,
                 qd_error *error) {
    qd_matrix mapped;
    if (!device->map(buffer, access, &mapped, error))
        return false;
    memcpy(access == QD_TO_READ ? host : mapped.data, access == QD_TO_READ ? mapped.data : host,
           buffer.rows * buffer.cols * sizeof *host);
    device->unmap(buffer, access, mapped);
    return true;
}

bool qd_upload(const qd_device *device, qd_matrix buffer, const float *from, qd_error *error) {
    return copy(device, buffer, QD_TO_WRITE, (float *)from, error);
}

bool qd_download(const qd_device *device, float *to, qd_matrix buffer, qd_error *error) {
    return copy(device, buffer, QD_TO_READ, to, error);
}

static bool apply(const qd_executor *x, qd_op_kind kind, float factor, qd_matrix out, qd_matrix a,
                  qd_matrix b, qd_error *error) {
    qd_call call = {.op = {kind, .factor = factor},
                    .in = {qd_array_of(a), qd_array_of(b)},
                    .out = qd_array_of(out)};
    return x->device->forward(x->cpu, &call, error);
}

bool qd_add(const qd_executor *x, qd_matrix out, qd_matrix a, float factor, qd_matrix b,
            qd_error *error) {
    return apply(x, QD_OP_ADD, factor, out, a, b, error);
}

bool qd_scale_rows(const qd_executor *x, qd_matrix out, float factor, qd_matrix a,
                   qd_error *error) {
    return apply(x, QD_OP_MULTIPLY, factor, out, a, (qd_matrix){0}, error);
}

bool qd_scale_by(const qd_executor *x, qd_matrix out, qd_matrix a, qd_matrix b, qd_error *error) {
    return apply(x, QD_OP_MULTIPLY, 1, out, a, b, error);
}

bool qd_dot_rows(const qd_executor *x, qd_matrix out, qd_matrix a, qd_matrix b, qd_error *error) {
    return apply(x, QD_OP_DOT, 1, out, a, b, error);
}
