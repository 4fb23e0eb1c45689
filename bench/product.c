/* The library's matrix product, for ctypes. */
#include "linalg/matrix.h"

/* c [rows, cols] = a [rows, terms] times b [cols, terms] transposed, as a layer multiplies. */
bool multiply(const char *isa, qd_precision precision, float *c, float *a, float *b, size_t rows,
              size_t cols, size_t terms);

bool multiply(const char *isa, qd_precision precision, float *c, float *a, float *b, size_t rows,
              size_t cols, size_t terms) {
    qd_runner runner = {.threads = 1};
    qd_cpu cpu = {.runner = &runner};
    qd_error error;
    return qd_isa_select(isa, &cpu.isa, &error) &&
           qd_multiply_in(cpu, precision, QD_SET, qd_matrix_of(c, rows, cols),
                          qd_matrix_of(a, rows, terms), qd_transposed(qd_matrix_of(b, cols, terms)),
                          &error);
}
