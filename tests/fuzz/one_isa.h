/* Read before each file of the fuzzer's build, so that only FUZZ_ISA's kernels are needed. */
#include "simd/isa.h"

#define FUZZ_JOIN(name, isa) name##_##isa
#define FUZZ_KERNELS(name, isa) FUZZ_JOIN(name, isa)
#undef QD_EACH_ISA
#define QD_EACH_ISA(name) [0 ... QD_ISA_COUNT - 1] = &FUZZ_KERNELS(name, FUZZ_ISA)
