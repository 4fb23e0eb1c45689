#ifndef QD_EXPORT_GGUF_TOKENIZER_H
#define QD_EXPORT_GGUF_TOKENIZER_H

#include "formats/checkpoint.h"
#include "formats/gguf/metadata.h"

/* Adds the folder's tokenizer to `metadata`, with one token for each of `vocab_size` embeddings.
 * With `honours_prefix_space`, tokenizer_config.json's `add_prefix_space` is written too. */
bool qd_export_tokenizer(const qd_checkpoint *folder, size_t vocab_size, bool honours_prefix_space,
                         qd_metadata *metadata, qd_list *warnings, qd_error *error);

#endif
