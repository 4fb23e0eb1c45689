/* A text passes these steps. The file has them from the last to the first.
 *
 *     1. The added tokens that are not `normalized` are cut out.
 *     2. Each stretch between them is normalized, and the other added tokens are cut out.
 *     3. Each stretch that is left may get a space before it, and is split into words.
 *     4. Each word becomes one id for each byte or character, and BPE joins those. */
#include "tokenizer/encoder.h"

#include <stdio.h>

#include "tokenizer/bpe.h"
#include "tokenizer/matcher.h"
#include "tokenizer/words.h"

enum { MARK_BYTES = sizeof QD_SPACE_MARK - 1 };

struct qd_encoder {
    const qd_tokenizer *t;
    qd_bpe bpe;
    qd_matcher raw, normalized;
    qd_splitter *splitters[QD_MAX_REGEXES + 1]; /* they end with NULL; SentencePiece has none */
    char spellings[256][8];                     /* the token that stands for each byte */
    int64_t byte_ids[256];                      /* its id, or -1 */
    bool marks_begin_words;            /* no piece has a space mark after another character */
    qd_list normal, prefixed, spelled; /* bytes: the text in steps 2, 3 and 4 */

    /* Of the current call. */
    qd_list *ids;
    qd_text_place place;
    qd_error *error;
};

/* Adds nothing for -1. */
static bool emit(qd_encoder *e, int64_t id) {
    if (id < 0)
        return true;
    uint32_t *room = qd_list_extend(e->ids, 1, sizeof *room, e->error);
    if (room)
        *room = (uint32_t)id;
    return room != NULL;
}

/* ---- Step 4 ---- */

static bool encode_bytes(qd_encoder *e, qd_span word) {
    const qd_vocabulary *v = &e->t->vocabulary;
    size_t start = e->ids->count;
    if (e->t->pipeline.takes_whole_words) {
        e->spelled.count = 0;
        for (const char *at = word.start; at < word.end; at++)
            if (!qd_span_append(&e->spelled, qd_span_of_text(e->spellings[(uint8_t)*at]), e->error))
                return false;
        int64_t id = qd_token_find_bytes(v, e->spelled.items, e->spelled.count);
        if (id >= 0 && v->tokens[id].type == QD_TOKEN_NORMAL)
            return emit(e, id);
    }
    for (const char *at = word.start; at < word.end; at++) {
        int64_t id = e->byte_ids[(uint8_t)*at];
        if (!emit(e, id >= 0 ? id : e->t->fallback))
            return false;
    }
    return qd_bpe_join(&e->bpe, e->ids, start, e->error);
}

static bool has_byte_ids(const qd_encoder *e, qd_span character) {
    while (character.start < character.end && e->byte_ids[(uint8_t)*character.start] >= 0)
        character.start++;
    return character.start == character.end;
}

/* A character that is no piece is spelled in bytes. Failing that, a run of such is one unknown. */
static bool encode_characters(qd_encoder *e, qd_span word) {
    size_t start = e->ids->count;
    bool ok = true;
    for (bool was_unknown = false; ok && word.start < word.end;) {
        const char *at = word.start;
        qd_take_first(&word);
        int64_t id = qd_token_find_bytes(&e->t->vocabulary, at, (size_t)(word.start - at));
        bool is_unknown = id < 0 && !has_byte_ids(e, (qd_span){at, word.start});
        ok = emit(e, is_unknown && !was_unknown ? e->t->fallback : id);
        for (; ok && id < 0 && !is_unknown && at < word.start; at++)
            ok = emit(e, e->byte_ids[(uint8_t)*at]);
        was_unknown = is_unknown;
    }
    return ok && qd_bpe_join(&e->bpe, e->ids, start, e->error);
}

/* ---- Step 3 ---- */

/* Up to the first space mark that follows another character. */
static qd_span first_marked_word(qd_span text) {
    qd_span rest = text;
    while (qd_span_starts_with(rest, QD_SPACE_MARK))
        rest.start += MARK_BYTES;
    const char *mark = memmem(rest.start, qd_span_length(rest), QD_SPACE_MARK, MARK_BYTES);
    return (qd_span){text.start, mark ? mark : text.end};
}

static bool encode_split(qd_encoder *e, qd_splitter *const *splitters, qd_span text) {
    bool ok = true;
    for (qd_span word; ok && text.start < text.end;)
        ok = qd_take_word(*splitters, &text, &word, e->error) &&
             (splitters[1] ? encode_split(e, splitters + 1, word) : encode_bytes(e, word));
    return ok;
}

/* SentencePiece has no words, but text that no piece spans may as well be cut. */
static bool encode_pieces(qd_encoder *e, qd_span text) {
    bool ok = true;
    for (qd_span word; ok && text.start < text.end; text.start = word.end) {
        word = e->marks_begin_words ? first_marked_word(text) : text;
        ok = encode_characters(e, word);
    }
    return ok;
}

static bool append_marked(qd_list *bytes, qd_span text, qd_error *error) {
    return qd_append_replaced(bytes, text, " ", QD_SPACE_MARK, error);
}

static bool encode_stretch(qd_encoder *e, qd_span text, bool is_first) {
    qd_prefix prefix = e->t->pipeline.prefix;
    const char *space = *e->splitters ? " " : QD_SPACE_MARK;
    if (text.start == text.end)
        return true;
    bool goes_on = is_first && e->place == QD_WITHIN_TEXT;
    bool adds_space = (prefix == QD_PREFIX_UNSPACED || (prefix == QD_PREFIX_FIRST && is_first)) &&
                      !goes_on && *text.start != ' ' && !qd_span_starts_with(text, space);
    e->prefixed.count = 0;
    return (!adds_space || qd_span_append(&e->prefixed, qd_span_of_text(space), e->error)) &&
           (*e->splitters ? qd_span_append : append_marked)(&e->prefixed, text, e->error) &&
           (*e->splitters ? encode_split(e, e->splitters, qd_span_of(&e->prefixed))
                          : encode_pieces(e, qd_span_of(&e->prefixed)));
}

/* ---- Step 2 ---- */

/* Leaves the result in `normal`. */
static bool normalize(qd_encoder *e, qd_span text, qd_text_place place, qd_error *error) {
    const qd_pipeline *p = &e->t->pipeline;
    e->normal.count = 0;
    if (p->prefix != QD_PREFIX_ALL)
        return (p->composes ? qd_append_composed : qd_span_append)(&e->normal, text, error);
    e->spelled.count = 0;
    return (p->composes ? qd_append_composed : qd_span_append)(&e->spelled, text, error) &&
           (place == QD_WITHIN_TEXT ||
            qd_span_append(&e->normal, qd_span_of_text(QD_SPACE_MARK), error)) &&
           append_marked(&e->normal, qd_span_of(&e->spelled), error);
}

static bool encode_normalized(qd_encoder *e, qd_span text, bool is_first) {
    if (text.start == text.end)
        return true;
    if (!normalize(e, text, is_first ? e->place : QD_TEXT_START, e->error))
        return false;
    text = qd_span_of(&e->normal);
    qd_search search = {.text = text, .done = text.start, .next = text.start};
    const qd_added_token *token;
    do {
        qd_span before;
        token = qd_matcher_next(&e->normalized, &search, &before);
        if (!encode_stretch(e, before, is_first && before.start == text.start) ||
            (token && !emit(e, token->id)))
            return false;
    } while (token);
    return true;
}

/* ---- Step 1 ---- */

bool qd_encode(qd_encoder *e, qd_span text, qd_text_place place, qd_list *ids, qd_error *error) {
    e->ids = ids, e->place = place, e->error = error;
    qd_search search = {.text = text, .done = text.start, .next = text.start};
    const qd_added_token *token;
    do {
        qd_span before;
        token = qd_matcher_next(&e->raw, &search, &before);
        if (!encode_normalized(e, before, before.start == text.start) ||
            (token && !emit(e, token->id)))
            return false;
    } while (token);
    return true;
}

/* ---- Setting up ---- */

static void spell_bytes(qd_encoder *e) {
    for (unsigned byte = 0; byte < 256; byte++) {
        char *text = e->spellings[byte];
        if (*e->splitters)
            qd_spell_byte((uint8_t)byte, text);
        else
            snprintf(text, sizeof e->spellings[byte], "<0x%02X>", byte);
        e->byte_ids[byte] = qd_token_find(&e->t->vocabulary, text);
    }
}

static bool marks_begin_words(const qd_vocabulary *v) {
    for (size_t id = 0; id < v->count; id++) {
        qd_span text = qd_span_of_text(qd_token_text(v, id));
        if (v->tokens[id].type == QD_TOKEN_NORMAL && first_marked_word(text).end != text.end)
            return false;
    }
    return qd_token_find(v, QD_SPACE_MARK) >= 0;
}

static bool add_patterns(qd_encoder *e, qd_error *error) {
    const qd_added_token *added = e->t->added.items;
    for (size_t i = 0; i < e->t->added.count; i++) {
        qd_span text = qd_span_of_text(qd_token_text(&e->t->vocabulary, added[i].id));
        if (text.start == text.end || qd_utf8_valid_end(text) != text.end)
            continue; /* no text holds it */
        if (added[i].normalized
                ? !normalize(e, text, QD_TEXT_START, error) ||
                      !qd_matcher_add(&e->normalized, qd_span_of(&e->normal), added[i], error)
                : !qd_matcher_add(&e->raw, text, added[i], error))
            return false;
    }
    qd_matcher_close(&e->raw);
    qd_matcher_close(&e->normalized);
    return true;
}

qd_encoder *qd_encoder_new(const qd_tokenizer *t, qd_error *error) {
    qd_encoder *e = qd_allocate(1, sizeof *e, error);
    if (!e)
        return NULL;
    e->t = t;
    bool ok =
        (t->pipeline.model == QD_BPE ||
         qd_fail(error, QD_UNSUPPORTED_MODEL,
                 "quantd runs no WordPiece or Unigram tokenizer; give `text` as token ids")) &&
        qd_bpe_init(&e->bpe, &t->vocabulary, error) && add_patterns(e, error);
    for (size_t i = 0; ok && i < QD_MAX_REGEXES && t->pipeline.regexes[i]; i++)
        ok = (e->splitters[i] = qd_splitter_new(t->pipeline.regexes[i], error)) != NULL;
    if (!ok) {
        qd_encoder_free(e);
        return NULL;
    }
    spell_bytes(e);
    e->marks_begin_words = !*e->splitters && marks_begin_words(&t->vocabulary);
    return e;
}

void qd_encoder_free(qd_encoder *e) {
    if (!e)
        return;
    qd_bpe_free(&e->bpe);
    qd_matcher_free(&e->raw);
    qd_matcher_free(&e->normalized);
    for (size_t i = 0; i < QD_MAX_REGEXES; i++)
        qd_splitter_free(e->splitters[i]);
    free(e->normal.items);
    free(e->prefixed.items);
    free(e->spelled.items);
    free(e);
}
