/* Holding a model without a description to its config.json, and its layers to one another. */
#ifndef QD_ARCH_GUESS_UNDESCRIBED_H
#define QD_ARCH_GUESS_UNDESCRIBED_H

#include "arch/model.h"

/* Fails for damage that is certain, and warns where the model may be meant so. */
bool qd_check_undescribed(const qd_model *model, qd_list *warnings, qd_error *error);

#endif
