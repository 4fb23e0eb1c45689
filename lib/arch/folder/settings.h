/* The config of a described model, as transformers completes it. */
#ifndef QD_ARCH_FOLDER_SETTINGS_H
#define QD_ARCH_FOLDER_SETTINGS_H

#include "arch/model.h"

/* Makes `settled` the same model in `folder`, a shallow copy of its checkpoint. That has the config
 * of the language model, with its defaults, which the caller frees, after a failure too. It fails
 * for a setting that the description cannot express. */
bool qd_settle_config(const qd_model *model, qd_checkpoint *folder, qd_model *settled,
                      qd_error *error);

#endif
