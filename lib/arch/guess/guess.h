/* The one fallback for tensors that no description names: guesses from the names that GGUF and
 * transformers usually give. Everything outside this folder asks model.h instead. */
#ifndef QD_ARCH_GUESS_GUESS_H
#define QD_ARCH_GUESS_GUESS_H

#include "arch/usage.h"
#include "formats/checkpoint.h"

qd_usage qd_guess_usage(const char *name);
bool qd_guess_stays_float(const char *gguf_name);
/* NULL if there is none. */
const qd_tensor *qd_guess_norm(const qd_checkpoint *checkpoint, qd_usage usage, bool is_bias);

/* ---- Of Hub names. A `model_type` may be NULL. ---- */

/* The modules that a language model or a tower may lie in. A glob with no bound on their number
 * would take exponential time. */
#define QD_PARENT "?(@(model|language_model|text_model|transformer|backbone|gpt_neox|*bert?(a)).)"
#define QD_PARENTS QD_PARENT "?(@(model|language_model|text_model).)"

/* What follows `start` in `text`, or NULL. `text` may be NULL. */
static inline const char *qd_after(const char *text, const char *start) {
    return text && !strncmp(text, start, strlen(start)) ? text + strlen(start) : NULL;
}

/* With the extended globs of ksh. A NULL name matches nothing. */
bool qd_matches(const char *glob, const char *name);
qd_module qd_guess_module(const char *hub_name, const char *model_type);
/* Whether the classes that predict tokens tie a layer that is not called lm_head. */
bool qd_ties_other_head(const char *model_type);

#endif
