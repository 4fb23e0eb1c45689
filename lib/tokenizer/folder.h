#ifndef QD_TOKENIZER_FOLDER_H
#define QD_TOKENIZER_FOLDER_H

#include "formats/checkpoint.h"
#include "tokenizer/tokenizer.h"

/* Reads the tokenizer that transformers loads from the folder's files, with one token for each of
 * `vocab_size` embeddings. On failure there is nothing to free. */
bool qd_tokenizer_from_folder(const qd_checkpoint *folder, size_t vocab_size, qd_tokenizer *t,
                              qd_list *warnings, qd_error *error);

#endif
