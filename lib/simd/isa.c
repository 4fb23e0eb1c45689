#include "simd/isa.h"

#include <strings.h>

#if defined(__x86_64__)
static const char *const names[QD_ISA_COUNT] = {"scalar", "avx2", "avx512"};

static qd_isa best_isa(void) {
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return QD_SCALAR; /* every CPU with both also has F16C */
#ifdef QD_EMULATE_AVX512
    return QD_AVX512;
#else
    bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return avx512 ? QD_AVX512 : QD_AVX2;
#endif
}
#else
static const char *const names[] = {"scalar", "neon"};
static qd_isa best_isa(void) { return QD_ISA_COUNT - 1; }
#endif

const char *qd_isa_name(size_t index) {
    size_t best = (size_t)best_isa();
    return index <= best ? names[best - index] : NULL;
}

bool qd_isa_select(const char *name, qd_isa *isa, qd_error *error) {
    for (*isa = best_isa(); *isa >= 0; --*isa)
        if (!name || !strcasecmp(name, names[*isa]))
            return true;
    return qd_fail(error, QD_INVALID_OPTION, "this CPU does not run the instruction set '%s'",
                   name);
}
