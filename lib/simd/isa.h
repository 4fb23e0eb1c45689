/* Run-time dispatch. A file named *.simd.c is compiled once for each instruction set, and ISA(name)
 * gives what it exports that set's suffix. Other code holds one pointer per set, from
 * QD_EACH_ISA(name), and indexes them with the qd_isa of the run. Inside such a file, that index
 * is THIS_ISA. */
#ifndef QD_SIMD_ISA_H
#define QD_SIMD_ISA_H

#include "core/base.h"

#if defined(__x86_64__)
enum { QD_SCALAR, QD_AVX2, QD_AVX512, QD_ISA_COUNT };
#define QD_DECLARE_ISAS(type, name) extern const type name##_scalar, name##_avx2, name##_avx512
#define QD_EACH_ISA(name) &name##_scalar, &name##_avx2, &name##_avx512
#elif defined(__aarch64__)
enum { QD_SCALAR, QD_NEON, QD_ISA_COUNT };
#define QD_DECLARE_ISAS(type, name) extern const type name##_scalar, name##_neon
#define QD_EACH_ISA(name) &name##_scalar, &name##_neon
#else
enum { QD_SCALAR, QD_ISA_COUNT };
#define QD_DECLARE_ISAS(type, name) extern const type name##_scalar
#define QD_EACH_ISA(name) &name##_scalar
#endif

/* One of the sets above, which are listed from slowest to fastest. Code outside a run, which reads
 * only a few values, uses QD_SCALAR. */
typedef int qd_isa;

/* A NULL name asks for the best set that this CPU runs. */
bool qd_isa_select(const char *name, qd_isa *isa, qd_error *error);

#endif
