/* The white space that a tokenizer adds or strips, for which GGUF has hardly any keys. */
#ifndef QD_EXPORT_GGUF_SPACES_H
#define QD_EXPORT_GGUF_SPACES_H

#include "formats/gguf/metadata.h"
#include "tokenizer/tokenizer.h"

/* Brings llama.cpp as near to the tokenizer as it can come, which may change `general.name`, and
 * warns of what is left. */
bool qd_export_spaces(const qd_tokenizer *t, qd_metadata *metadata, qd_list *warnings,
                      qd_error *error);

#endif
