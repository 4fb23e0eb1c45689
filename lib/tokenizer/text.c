#include "tokenizer/text.h"

#include <assert.h>

#include "core/warnings.h"
#include "formats/gguf/gguf.h"
#include "tokenizer/folder.h"
#include "tokenizer/gguf.h"
#include "tokenizer/text_file.h"

/* The warnings are dropped, because an export of the tokenizer gives the same ones. */
bool qd_read_tokenizer(const qd_checkpoint *model, size_t vocab_size, qd_tokenizer *t,
                       qd_error *error) {
    qd_list warnings = {0};
    bool ok = model->gguf ? qd_tokenizer_from_gguf(&model->gguf->metadata, vocab_size, t, error)
                          : qd_tokenizer_from_folder(model, vocab_size, t, &warnings, error);
    qd_warnings_free(&warnings);
    return ok;
}

static bool suggest_ids(qd_error *error) {
    qd_error cause = *error;
    return qd_error_is(&cause, QD_UNSUPPORTED_MODEL) &&
           qd_fail(error, cause.code, "%.440s; token ids as .npy work without a tokenizer",
                   cause.detail);
}

static bool blame(const qd_file *file, qd_error *error) {
    return !qd_error_is(error, QD_CANCELLED) &&
           qd_blame(error, "text", file->name ? file->name : "");
}

bool qd_tokenize(const qd_tokenizer *t, qd_text_source text, size_t limit, qd_list *ids,
                 qd_error *error) {
    qd_text_file file;
    if (!qd_text_file_open(text.files, &file, error))
        return blame(text.files, error);
    if (file.kind == QD_TOKEN_IDS)
        return true;
    qd_chunker c = {
        .encoder = qd_encoder_new(t, error), .runner = text.runner, .ids = ids, .limit = limit};
    bool ok = c.encoder && (file.kind == QD_JSON_LINES
                                ? qd_read_json_lines(&file, &c, t->specials[QD_EOS], error)
                                : qd_read_plain_text(&file, &c, error));
    qd_encoder_free(c.encoder);
    return ok || blame(text.files, error);
}

static bool tokenize_for(const qd_checkpoint *model, size_t vocab_size, qd_text_source text,
                         size_t max_tokens, qd_tokens *tokens, qd_error *error) {
    qd_tokenizer t;
    if (!qd_read_tokenizer(model, vocab_size, &t, error))
        return suggest_ids(error);
    tokens->bos = t.before.id;
    bool ok = qd_tokenize(&t, text, max_tokens, &tokens->ids, error);
    qd_tokenizer_free(&t);
    return ok;
}

bool qd_read_tokens(const qd_checkpoint *model, size_t vocab_size, qd_text_source text,
                    size_t max_tokens, qd_tokens *tokens, qd_error *error) {
    assert(vocab_size > 0 && max_tokens > 0);
    *tokens = (qd_tokens){.bos = -1};
    qd_text_file file;
    if (!qd_text_file_open(text.files, &file, error))
        return blame(text.files, error);
    bool ok = file.kind == QD_TOKEN_IDS
                  ? qd_read_token_ids(&file, vocab_size, max_tokens, &tokens->ids, error) ||
                        blame(text.files, error)
                  : tokenize_for(model, vocab_size, text, max_tokens, tokens, error);
    if (ok && tokens->ids.count > 0)
        return true;
    qd_tokens_free(tokens);
    return ok && (qd_fail(error, QD_EMPTY_INPUT, "it is empty: it gives no tokens") ||
                  blame(text.files, error));
}
