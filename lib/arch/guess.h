/* The one fallback for tensors that no description names: guesses from the names that GGUF and
 * transformers usually give. Everything outside this folder asks model.h instead. */
#ifndef QD_ARCH_GUESS_H
#define QD_ARCH_GUESS_H

#include "arch/usage.h"
#include "formats/checkpoint.h"

qd_usage qd_guess_usage(const char *name);
bool qd_guess_stays_float(const char *gguf_name);
/* NULL if there is none. */
const qd_tensor *qd_guess_norm(const qd_checkpoint *checkpoint, qd_usage usage, bool is_bias);

qd_module qd_guess_module(const char *hub_name);

#endif
