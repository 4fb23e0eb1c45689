/* Run-time dispatch. A file named *.simd.c is compiled once for each instruction set, and ISA(name)
 * gives what it exports that set's suffix. Other code holds one pointer per set, from
 * QD_EACH_ISA(name), and indexes them with the qd_isa of the run. */
#ifndef QD_SIMD_ISA_H
#define QD_SIMD_ISA_H

#include "core/base.h"

#if defined(__x86_64__)
enum { QD_ISA_COUNT = 3 };
#define QD_DECLARE_ISAS(type, name) extern const type name##_scalar, name##_avx2, name##_avx512
#define QD_EACH_ISA(name) &name##_scalar, &name##_avx2, &name##_avx512
#elif defined(__aarch64__)
enum { QD_ISA_COUNT = 2 };
#define QD_DECLARE_ISAS(type, name) extern const type name##_scalar, name##_neon
#define QD_EACH_ISA(name) &name##_scalar, &name##_neon
#else
enum { QD_ISA_COUNT = 1 };
#define QD_DECLARE_ISAS(type, name) extern const type name##_scalar
#define QD_EACH_ISA(name) &name##_scalar
#endif

/* Higher is better. Scalar is for the few values that are read outside a run. */
typedef int qd_isa;
enum { QD_SCALAR };

/* A NULL name asks for the best set that this CPU runs. */
bool qd_isa_select(const char *name, qd_isa *isa, qd_error *error);

#endif
