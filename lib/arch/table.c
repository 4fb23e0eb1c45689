#include "arch/description.h"

#define ARCHITECTURES(ROW)                                                                         \
    ROW(qd_llama)                                                                                  \
    ROW(qd_mistral)                                                                                \
    ROW(qd_qwen2)                                                                                  \
    ROW(qd_qwen3)                                                                                  \
    ROW(qd_granite)                                                                                \
    /* A row names the qd_arch of a file in models/. */

#define DECLARE(name) extern const qd_arch name;
#define LIST(name) &(name),

ARCHITECTURES(DECLARE)

const qd_arch *const qd_architectures[] = {ARCHITECTURES(LIST) NULL};
