/* A device whose buffers the host cannot touch: their addresses are mapped nowhere, and to map one
 * makes a copy. Its kernels are the CPU's. The linker puts it in the place of qd_cpu_device, so a
 * program that reads a buffer behind the device's back crashes. */
#include "ops/device.h"

extern const qd_device real __asm__("__real_qd_cpu_device");

static float *flipped(float *data) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return data ? (float *)((uintptr_t)data ^ (uintptr_t)1 << 54) : NULL;
}

static qd_matrix opened(qd_matrix buffer) {
    buffer.data = flipped(buffer.data);
    return buffer;
}

static bool allocate(qd_matrix *buffer, size_t rows, size_t cols, qd_error *error) {
    bool ok = real.allocate(buffer, rows, cols, error);
    *buffer = opened(*buffer);
    return ok;
}

static void release(qd_matrix buffer) { real.release(opened(buffer)); }

static void clear(qd_matrix buffer) { real.clear(opened(buffer)); }

/* What is mapped to be written starts as NaNs. */
static bool map(qd_matrix buffer, qd_access access, qd_matrix *mapped, qd_error *error) {
    assert(buffer.row_step == buffer.cols);
    if (!qd_matrix_init(mapped, buffer.rows, buffer.cols, error))
        return false;
    for (size_t i = 0; i < buffer.rows * buffer.cols; i++)
        mapped->data[i] = access == QD_TO_READ ? flipped(buffer.data)[i] : NAN;
    return true;
}

static void unmap(qd_matrix buffer, qd_access access, qd_matrix mapped) {
    if (access == QD_TO_WRITE)
        memcpy(flipped(buffer.data), mapped.data, buffer.rows * buffer.cols * sizeof(float));
    free(mapped.data);
}

static bool run(qd_kernel *kernel, qd_cpu cpu, qd_call call, qd_error *error) {
    for (size_t i = 0; i < QD_MAX_OP_INPUTS; i++) {
        call.in[i].data = flipped(call.in[i].data);
        call.d_in[i].data = flipped(call.d_in[i].data);
    }
    call.out.data = flipped(call.out.data);
    call.d_out.data = flipped(call.d_out.data);
    call.state.data = flipped(call.state.data);
    return kernel(cpu, &call, error);
}

static bool forward(qd_cpu cpu, const qd_call *call, qd_error *error) {
    return run(real.forward, cpu, *call, error);
}

static bool backward(qd_cpu cpu, const qd_call *call, qd_error *error) {
    return run(real.backward, cpu, *call, error);
}

static bool multiply(qd_cpu cpu, qd_precision precision, qd_update update, qd_matrix c, qd_matrix a,
                     qd_matrix b, qd_error *error) {
    return real.multiply(cpu, precision, update, opened(c), opened(a), opened(b), error);
}

static void reduce(qd_cpu cpu, qd_reduction reduction, qd_matrix totals, float factor,
                   qd_matrix x) {
    real.reduce(cpu, reduction, opened(totals), factor, opened(x));
}

static bool softmax_tile(qd_cpu cpu, qd_matrix logits, float cap, qd_matrix summary,
                         qd_matrix powers, qd_error *error) {
    return real.softmax_tile(cpu, opened(logits), cap, opened(summary), opened(powers), error);
}

const qd_device sealed __asm__("__wrap_qd_cpu_device") = {
    allocate, release, map, unmap, clear, forward, backward, multiply, reduce, softmax_tile};
