/* A tokenizer as GGUF's metadata holds it. */
#ifndef QD_TOKENIZER_GGUF_H
#define QD_TOKENIZER_GGUF_H

#include "formats/gguf/metadata.h"
#include "tokenizer/tokenizer.h"

#define QD_GGUF_TOKENIZER "tokenizer.ggml." /* how its keys begin */

extern const char *const qd_gguf_special_keys[QD_SPECIAL_COUNT];

/* Reads what encoding needs, with llama.cpp's defaults. On failure there is nothing to free. */
bool qd_tokenizer_from_gguf(const qd_metadata *metadata, size_t vocab_size, qd_tokenizer *t,
                            qd_error *error);

#endif
