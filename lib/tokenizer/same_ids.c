/* Two models are compared on one row of ids. That says nothing of a model that its own tokenizer
 * would give other ids. */
#include "tokenizer/same_ids.h"

#include "formats/gguf/gguf.h"
#include "tokenizer/encoder.h"
#include "tokenizer/gguf.h"

#define ADVICE "; convert the model again, with the original's tokenizer"

enum { COMPARED_TOKENS = 16384, SHARED_PERCENT = 95 };

typedef struct side {
    qd_tokenizer t;
    bool has_tokens, can_encode;
} side;

/* A GGUF file's tokens can be read even if quantd does not know how it splits text. */
static bool read_side(const qd_checkpoint *model, size_t vocab_size, side *s, qd_error *error) {
    s->has_tokens = s->can_encode = qd_read_tokenizer(model, vocab_size, &s->t, error);
    if (s->has_tokens || !qd_error_is(error, QD_UNSUPPORTED_MODEL))
        return s->has_tokens;
    const qd_metadata *m = model->gguf ? &model->gguf->metadata : NULL;
    s->has_tokens = m && qd_metadata_find(m, QD_GGUF_TOKENIZER, "tokens");
    return !s->has_tokens || qd_tokens_from_gguf(m, vocab_size, &s->t, error);
}

static char take_byte(const char **text) {
    bool is_mark = !strncmp(*text, QD_SPACE_MARK, strlen(QD_SPACE_MARK));
    char byte = (char)(is_mark ? ' ' : **text);
    *text += is_mark ? strlen(QD_SPACE_MARK) : 1;
    return byte;
}

/* GGUF has spaces for the space marks of an added token. */
static bool is_same_token(const char *a, const char *b) {
    while (*a && *b)
        if (take_byte(&a) != take_byte(&b))
            return false;
    return !*a && !*b;
}

static bool check_token(const qd_vocabulary *original, const qd_vocabulary *other, size_t id,
                        qd_error *error) {
    return is_same_token(qd_token_text(original, id), qd_token_text(other, id)) ||
           qd_fail(
               error, QD_DIMENSION_MISMATCH,
               "token %zu is '%.100s' in the quantized model, and '%.100s' in the original" ADVICE,
               id, qd_token_text(other, id), qd_token_text(original, id));
}

/* Tools name the spare embeddings as they like, and may put special tokens of their own there. Such
 * a token counts only if the text has it. */
static bool check_tokens(const qd_vocabulary *original, const qd_vocabulary *other,
                         qd_error *error) {
    for (size_t id = 0; id < original->count; id++) {
        qd_token_type type = original->tokens[id].type;
        bool is_spare = type == QD_TOKEN_UNUSED ||
                        (type == QD_TOKEN_CONTROL && other->tokens[id].type == QD_TOKEN_UNUSED);
        if (!is_spare && !check_token(original, other, id, error))
            return false;
    }
    return true;
}

static bool check_start(const qd_tokenizer *original, const qd_tokenizer *other, qd_error *error) {
    const qd_vocabulary *v = &original->vocabulary;
    if (original->before.id != other->before.id)
        return qd_fail(
            error, QD_DIMENSION_MISMATCH,
            "the quantized model starts a text with %.100s, and the original with %.100s" ADVICE,
            other->before.id < 0 ? "no BOS" : qd_token_text(v, (size_t)other->before.id),
            original->before.id < 0 ? "no BOS" : qd_token_text(v, (size_t)original->before.id));
    bool adds_space = other->pipeline.prefix != QD_PREFIX_NONE;
    return adds_space == (original->pipeline.prefix != QD_PREFIX_NONE) ||
           qd_fail(error, QD_DIMENSION_MISMATCH,
                   "only the %s puts a space before a text, so the first word gets other token "
                   "ids" ADVICE,
                   adds_space ? "quantized model" : "original");
}

static int by_id(const void *a, const void *b) {
    uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
    return (first > second) - (first < second);
}

/* SentencePiece's scores and its merges break ties in runs of spaces in different ways, so there a
 * few ids may differ. This sorts the lists. */
static bool are_alike(const qd_tokenizer *t, qd_list *wanted, qd_list *found) {
    if (qd_is_byte_level(&t->pipeline) || !wanted->count || !found->count)
        return qd_same_ids(wanted, found);
    qsort(wanted->items, wanted->count, sizeof(uint32_t), by_id);
    qsort(found->items, found->count, sizeof(uint32_t), by_id);
    const uint32_t *a = wanted->items, *b = found->items;
    size_t shared = 0;
    for (size_t i = 0, j = 0; i < wanted->count && j < found->count;) {
        int order = by_id(&a[i], &b[j]);
        shared += order == 0;
        i += order <= 0;
        j += order >= 0;
    }
    return 100 * shared >= SHARED_PERCENT * wanted->count;
}

/* Only the regexes and the merges are compared on the text. So what GGUF cannot hold, which would
 * differ for every file, is lent by the original. */
static bool check_text(const qd_tokenizer *original, const qd_tokenizer *other, qd_text_source text,
                       qd_error *error) {
    qd_tokenizer alike = *other;
    alike.added = original->added;
    alike.templates = original->templates;
    memcpy(alike.specials, original->specials, sizeof alike.specials);
    alike.fallback = original->fallback;
    alike.pipeline.prefix = original->pipeline.prefix;
    alike.pipeline.composes = original->pipeline.composes;
    alike.pipeline.takes_whole_words = original->pipeline.takes_whole_words;
    qd_list wanted = {0}, found = {0};
    bool ok = qd_tokenize(original, text, COMPARED_TOKENS, &wanted, error);
    for (size_t i = 0; ok && i < wanted.count; i++)
        ok = check_token(&original->vocabulary, &other->vocabulary,
                         ((const uint32_t *)wanted.items)[i], error);
    ok = ok && qd_tokenize(&alike, text, COMPARED_TOKENS, &found, error) &&
         (are_alike(original, &wanted, &found) ||
          qd_fail(error, QD_DIMENSION_MISMATCH,
                  "the quantized model has the original's tokens but other merges, scores or "
                  "pre-tokenizer, so it gives `text` other token ids" ADVICE));
    free(wanted.items);
    free(found.items);
    return ok;
}

static bool check_sides(const side *original, const side *other, qd_text_source text,
                        qd_error *error) {
    if (!other->has_tokens || !original->has_tokens)
        return true;
    return check_tokens(&original->t.vocabulary, &other->t.vocabulary, error) &&
           (!original->can_encode || !other->can_encode ||
            (check_start(&original->t, &other->t, error) &&
             check_text(&original->t, &other->t, text, error)));
}

bool qd_check_same_ids(const qd_checkpoint *original, const qd_checkpoint *quantized,
                       size_t vocab_size, qd_text_source text, qd_error *error) {
    side first = {0}, second = {0};
    bool ok = read_side(quantized, vocab_size, &second, error);
    if (!ok) {
        qd_error cause = *error;
        qd_fail(error, cause.code, "the quantized model: %.480s", cause.detail);
    }
    ok = ok && (!second.has_tokens || read_side(original, vocab_size, &first, error)) &&
         check_sides(&first, &second, text, error);
    qd_tokenizer_free(&first.t);
    qd_tokenizer_free(&second.t);
    return ok;
}
