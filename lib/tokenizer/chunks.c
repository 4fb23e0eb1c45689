/* Where a text may be cut depends on the regexes, the merges, the added tokens and the normalizer.
 * So a cut is tried out: it is clean if the text around it gives the same ids in two parts as in
 * one. Ordinary text has a clean cut at nearly every space. */
#include "tokenizer/chunks.h"

#include "core/parallel.h"

enum {
    CONTEXT_BYTES = 512, /* on each side of a cut that is tried */
    MAX_TRIALS = 32,     /* of each kind of cut */
};

typedef enum cut_kind { BEFORE_SPACES, BETWEEN_CHARACTERS } cut_kind;

static const char *character_start(const char *at) {
    while ((*at & 0xc0) == 0x80)
        at--;
    return at;
}

static bool is_cut(const char *at, cut_kind kind) {
    return kind == BEFORE_SPACES ? qd_is_ascii_space(*at) && !qd_is_ascii_space(at[-1])
                                 : character_start(at) == at;
}

static bool try_cut(qd_encoder *encoder, const char *cut, bool *is_clean, qd_error *error) {
    const char *start = character_start(cut - CONTEXT_BYTES),
               *end = character_start(cut + CONTEXT_BYTES);
    qd_list whole = {0}, parts = {0};
    bool ok = qd_encode(encoder, (qd_span){start, end}, QD_WITHIN_TEXT, &whole, error) &&
              qd_encode(encoder, (qd_span){start, cut}, QD_WITHIN_TEXT, &parts, error) &&
              qd_encode(encoder, (qd_span){cut, end}, QD_WITHIN_TEXT, &parts, error);
    *is_clean = ok && qd_same_ids(&whole, &parts);
    free(whole.items);
    free(parts.items);
    return ok;
}

/* The last clean cut in the second half of the chunk at `start`, or else the chunk's end. */
static bool find_cut(qd_encoder *encoder, const char *start, const char **cut, qd_error *error) {
    const char *end = start + QD_CHUNK_BYTES;
    for (cut_kind kind = BEFORE_SPACES; kind <= BETWEEN_CHARACTERS; kind++) {
        size_t trials = 0;
        for (*cut = end; *cut > start + QD_CHUNK_BYTES / 2 && trials < MAX_TRIALS; --*cut) {
            if (!is_cut(*cut, kind))
                continue;
            bool is_clean;
            trials++;
            if (!try_cut(encoder, *cut, &is_clean, error))
                return false;
            if (is_clean)
                return true;
        }
    }
    *cut = character_start(end);
    return true;
}

static bool goes_on(const qd_chunker *c, qd_error *error) {
    return !c->runner || qd_count_progress(c->runner, 0, error);
}

static bool encode_chunk(qd_chunker *c, qd_span chunk, qd_error *error) {
    bool ok = goes_on(c, error) && qd_encode(c->encoder, chunk, c->place, c->ids, error);
    c->ids->count = QD_MIN(c->ids->count, c->limit);
    c->place = QD_WITHIN_TEXT;
    return ok;
}

bool qd_encode_chunks(qd_chunker *c, qd_span *text, qd_error *error) {
    while (qd_span_length(*text) > QD_CHUNK_BYTES + CONTEXT_BYTES && !qd_chunker_is_full(c)) {
        const char *cut;
        if (!find_cut(c->encoder, text->start, &cut, error) ||
            !encode_chunk(c, (qd_span){text->start, cut}, error))
            return false;
        text->start = cut;
    }
    return true;
}

bool qd_encode_rest(qd_chunker *c, qd_span text, qd_error *error) {
    bool ok = qd_encode_chunks(c, &text, error) &&
              (qd_chunker_is_full(c) || encode_chunk(c, text, error));
    c->place = QD_TEXT_START;
    return ok;
}
