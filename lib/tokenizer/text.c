#include "tokenizer/text.h"

#include <assert.h>

#include "core/warnings.h"
#include "formats/gguf/gguf.h"
#include "tokenizer/folder.h"
#include "tokenizer/gguf.h"
#include "tokenizer/text_file.h"

/* The warnings are dropped, because an export of the tokenizer gives the same ones. */
static bool read_tokenizer(const qd_checkpoint *model, size_t vocab_size, qd_tokenizer *t,
                           qd_error *error) {
    qd_list warnings = {0};
    bool ok = model->gguf ? qd_tokenizer_from_gguf(&model->gguf->metadata, vocab_size, t, error)
                          : qd_tokenizer_from_folder(model, vocab_size, t, &warnings, error);
    qd_warnings_free(&warnings);
    if (ok || !qd_error_is(error, QD_UNSUPPORTED_MODEL))
        return ok;
    qd_error cause = *error;
    return qd_fail(error, cause.code, "%.440s; token ids as .npy work without a tokenizer",
                   cause.detail);
}

static bool blame(const qd_file *file, qd_error *error) {
    return qd_blame(error, "text", file->name ? file->name : "");
}

static bool encode_file(const qd_text_file *file, const qd_tokenizer *t, size_t limit, qd_list *ids,
                        qd_error *error) {
    qd_encoder *encoder = qd_encoder_new(t, error);
    bool ok =
        encoder && (file->kind == QD_JSON_LINES
                        ? qd_read_json_lines(file, encoder, t->specials[QD_EOS], limit, ids, error)
                        : qd_read_plain_text(file, encoder, limit, ids, error));
    qd_encoder_free(encoder);
    return ok;
}

bool qd_read_tokens(const qd_checkpoint *model, size_t vocab_size, const qd_file *text,
                    size_t max_tokens, qd_tokens *tokens, qd_error *error) {
    assert(vocab_size > 0 && max_tokens > 0);
    *tokens = (qd_tokens){.bos = -1};
    qd_text_file file;
    if (!qd_text_file_open(text, &file, error))
        return blame(text, error);
    bool ok;
    if (file.kind == QD_TOKEN_IDS) {
        ok = qd_read_token_ids(&file, vocab_size, max_tokens, &tokens->ids, error);
    } else {
        qd_tokenizer t;
        if (!read_tokenizer(model, vocab_size, &t, error))
            return false;
        tokens->bos = t.before.id;
        ok = encode_file(&file, &t, max_tokens, &tokens->ids, error);
        qd_tokenizer_free(&t);
    }
    if (ok && (tokens->ids.count > 0 ||
               qd_fail(error, QD_EMPTY_INPUT, "it is empty: it gives no tokens")))
        return true;
    qd_tokens_free(tokens);
    return blame(text, error);
}
