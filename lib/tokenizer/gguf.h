/* A tokenizer as GGUF's metadata holds it. */
#ifndef QD_TOKENIZER_GGUF_H
#define QD_TOKENIZER_GGUF_H

#include "formats/gguf/metadata.h"
#include "tokenizer/tokenizer.h"

#define QD_GGUF_TOKENIZER "tokenizer.ggml." /* how its keys begin */

extern const char *const qd_gguf_special_keys[QD_SPECIAL_COUNT];

/* GGUF has no key for `rstrip`. But if a model's name holds "phi-3" or "phi3", llama.cpp sets it on
 * nearly all added tokens. These give where in a name that stands, or NULL, and whether a token
 * gets it then. */
const char *qd_find_phi3(qd_text name);
bool qd_phi3_strips(const char *token);
/* Empty if the metadata has none. */
qd_text qd_gguf_model_name(const qd_metadata *metadata);

/* Reads only the tokens, whatever the kind of tokenizer. The caller frees it even if this fails. */
bool qd_tokens_from_gguf(const qd_metadata *metadata, size_t vocab_size, qd_tokenizer *t,
                         qd_error *error);
/* Reads what encoding needs, with llama.cpp's defaults. On failure there is nothing to free. */
bool qd_tokenizer_from_gguf(const qd_metadata *metadata, size_t vocab_size, qd_tokenizer *t,
                            qd_error *error);

#endif
