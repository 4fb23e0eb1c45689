/* What the parts of the check in undescribed.h share. */
#ifndef QD_ARCH_GUESS_INSPECTION_H
#define QD_ARCH_GUESS_INSPECTION_H

#include "arch/model.h"

typedef struct qd_inspection {
    const qd_model *model;
    bool is_familiar; /* the rules were tried on its type, and it brings no code of its own */
    qd_list *warnings;
    qd_error *error;
} qd_inspection;

/* Fails with `code` if the model is familiar, and otherwise warns. */
bool qd_report_damage(const qd_inspection *in, const char *code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The first of the settings named in `keys`, a list that ends with NULL, that is a number above 0.
 * Returns its name, or NULL. */
const char *qd_first_count(const json_t *config, const char *const *keys, uint64_t *count);
/* The part of a config that describes the language model. */
const json_t *qd_text_config(const json_t *config);

bool qd_inspect_layers(const qd_inspection *in);

#endif
