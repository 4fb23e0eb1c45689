/* A device is a table of kernels over buffers in its own memory. Code above this layer never reads
 * or writes through a buffer's `data`: it maps the buffer, or copies it. */
#ifndef QD_OPS_DEVICE_H
#define QD_OPS_DEVICE_H

#include "ops/op.h"

typedef enum qd_access { QD_TO_READ, QD_TO_WRITE } qd_access;

typedef enum qd_reduction { QD_SUM_OF_SQUARES, QD_LARGEST_MAGNITUDE } qd_reduction;

/* The columns of a softmax's summary, which has a row for each token. */
enum {
    QD_LARGEST_LOGIT, /* so far; it comes from the tiles before */
    QD_BEST_COLUMN,   /* the first of this tile with a larger logit than those had, or -1 */
    QD_SUM_OF_POWERS, /* of this tile */
    QD_WANTED_COLUMN, /* given, or -1 */
    QD_WANTED_LOGIT,
    QD_SUMMARY_COLS
};

/* Each kernel gets the host's instruction set and threads. */
typedef struct qd_device {
    /* Zeros. `release` takes a buffer without data too. */
    bool (*allocate)(qd_matrix *buffer, size_t rows, size_t cols, qd_error *error);
    void (*release)(qd_matrix buffer);
    /* Gives the host a contiguous part of a buffer until `unmap`. On the CPU, that copies nothing.
     */
    bool (*map)(qd_matrix buffer, qd_access access, qd_matrix *mapped, qd_error *error);
    void (*unmap)(qd_matrix buffer, qd_access access, qd_matrix mapped);
    void (*clear)(qd_matrix buffer);

    qd_kernel *forward, *backward;

    /* What passes need beside ops. The first is qd_multiply_in(). */
    bool (*multiply)(qd_cpu cpu, qd_precision precision, qd_update update, qd_matrix c, qd_matrix a,
                     qd_matrix b, qd_error *error);
    /* Adds each column of factor * x², row after row, to its place in `totals`; or raises that. */
    void (*reduce)(qd_cpu cpu, qd_reduction reduction, qd_matrix totals, float factor, qd_matrix x);
    /* For a tile of the vocabulary: caps the logits, unless `cap` is 0, updates the summary, and
     * fills `powers` with exp(logit - the largest). */
    bool (*softmax_tile)(qd_cpu cpu, qd_matrix logits, float cap, qd_matrix summary,
                         qd_matrix powers, qd_error *error);
} qd_device;

extern const qd_device qd_cpu_device;

/* What runs a pass's arithmetic. */
typedef struct qd_executor {
    const qd_device *device;
    qd_cpu cpu;
    qd_precision precision; /* of the products that take a row for each token */
} qd_executor;

/* ---- Copies between a contiguous buffer and the host ---- */

bool qd_upload(const qd_device *device, qd_matrix buffer, const float *from, qd_error *error);
bool qd_download(const qd_device *device, float *to, qd_matrix buffer, qd_error *error);

/* ---- Single ops on matrices. `out` may be `a` or `b`, but for a dot product. ---- */

bool qd_add(const qd_executor *x, qd_matrix out, qd_matrix a, float factor, qd_matrix b,
            qd_error *error);
bool qd_scale_rows(const qd_executor *x, qd_matrix out, float factor, qd_matrix a, qd_error *error);
/* Value by value, or each row by its one value of `b`. */
bool qd_scale_by(const qd_executor *x, qd_matrix out, qd_matrix a, qd_matrix b, qd_error *error);
bool qd_dot_rows(const qd_executor *x, qd_matrix out, qd_matrix a, qd_matrix b, qd_error *error);

static inline bool qd_matmul(const qd_executor *x, qd_update update, qd_matrix c, qd_matrix a,
                             qd_matrix b, qd_error *error) {
    return x->device->multiply(x->cpu, x->precision, update, c, a, b, error);
}

#endif
