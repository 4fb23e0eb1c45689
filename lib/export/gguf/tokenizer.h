#ifndef QD_EXPORT_GGUF_TOKENIZER_H
#define QD_EXPORT_GGUF_TOKENIZER_H

#include "arch/description.h"
#include "formats/checkpoint.h"
#include "formats/gguf/metadata.h"

/* Adds the folder's tokenizer to `metadata`, with one token for each of `vocab_size` embeddings. */
bool qd_export_tokenizer(const qd_checkpoint *folder, size_t vocab_size, const qd_arch *arch,
                         qd_metadata *metadata, qd_list *warnings, qd_error *error);

#endif
