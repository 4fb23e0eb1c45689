/* Folders hold one model in several forms. A description is of one of them. */
#ifndef QD_ARCH_FOLDER_STANDARD_H
#define QD_ARCH_FOLDER_STANDARD_H

#include "formats/checkpoint.h"

/* Whether it is the config of a vision-language model that quantd can take apart. */
bool qd_holds_language_model(const json_t *config);

/* Each of these returns a checkpoint that lies in the arena and points into the given one, or that
 * one. */

/* Of a vision-language model, the language model under its own config and names. The other tensors
 * stay, as ones that it does not use. */
const qd_checkpoint *qd_language_model(const qd_checkpoint *folder, qd_arena *arena,
                                       qd_error *error);

/* For a description that is only for GGUF: the config with its defaults, and the tensors in the
 * shapes and the order of GGUF. It fails for a setting that llama.cpp cannot run. */
const qd_checkpoint *qd_standard_form(const qd_checkpoint *folder, qd_arena *arena,
                                      qd_error *error);

#endif
