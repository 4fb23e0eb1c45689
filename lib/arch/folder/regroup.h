/* From the forms in which folders hold tensors to those of GGUF. No values are read. */
#ifndef QD_ARCH_FOLDER_REGROUP_H
#define QD_ARCH_FOLDER_REGROUP_H

#include "arch/hparams.h"

/* Adds all of the model's tensors to `made`, each under the Hub name of its description. */
bool qd_regroup(const qd_model *given, const qd_hparams *hp, qd_checkpoint *made, qd_error *error);

#endif
