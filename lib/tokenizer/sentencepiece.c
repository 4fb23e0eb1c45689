/* tokenizer.model, a protocol buffer. Of its fields, by number, these matter:
 *
 *     1 a piece:         1 text   2 score (f32)   3 type
 *     2 the trainer:     3 model type   35 byte fallback
 *     3 the normalizer:  2 its character map   3 add dummy prefix
 */
#include "tokenizer/files.h"

enum { VARINT = 0, FIXED_64 = 1, BYTES = 2, FIXED_32 = 5 };
enum { BPE = 2 };

typedef struct span {
    const char *at, *end;
} span;

typedef struct field {
    uint64_t number, value;
    span bytes;
} field;

static bool take_varint(span *s, uint64_t *value) {
    *value = 0;
    for (unsigned shift = 0; s->at < s->end && shift < 64; shift += 7) {
        uint8_t byte = (uint8_t)*s->at++;
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

/* False at the end, and at a damaged field, which clears `intact`. */
static bool take_field(span *s, field *f, bool *intact) {
    if (s->at == s->end)
        return false;
    uint64_t tag, value = 0;
    bool ok = take_varint(s, &tag);
    unsigned wire = tag & 7;
    ok = ok && (wire == VARINT || wire == BYTES ? take_varint(s, &value)
                                                : wire == FIXED_32 || wire == FIXED_64);
    uint64_t size = wire == BYTES ? value : wire == FIXED_32 ? 4 : wire == FIXED_64 ? 8 : 0;
    if (!ok || size > (uint64_t)(s->end - s->at))
        return *intact = false;
    *f =
        (field){tag >> 3, wire == FIXED_32 ? qd_load_uint(s->at, 4) : value, {s->at, s->at + size}};
    s->at += size;
    return true;
}

/* The last field of this number. If there is none, it is empty and has the value `fallback`. */
static field find(span message, uint64_t number, uint64_t fallback, bool *intact) {
    field found = {number, fallback, {message.at, message.at}}, f;
    while (take_field(&message, &f, intact))
        found = f.number == number ? f : found;
    return found;
}

static bool take_piece(qd_vocabulary *v, size_t id, span piece, bool *intact, qd_error *error) {
    span text = find(piece, 1, 0, intact).bytes;
    float score = qd_bits_float((uint32_t)find(piece, 2, 0, intact).value);
    uint64_t type = find(piece, 3, QD_TOKEN_NORMAL, intact).value;
    /* As in llama.cpp's converter, only the JSON files make a token user-defined. */
    if (type == QD_TOKEN_USER_DEFINED || type == QD_TOKEN_ABSENT || type > QD_TOKEN_BYTE)
        type = QD_TOKEN_NORMAL;
    return qd_token_set(v, id, text.at, (size_t)(text.end - text.at), (qd_token_type)type, score,
                        error);
}

static bool take_model(qd_tokenizer *t, span model, qd_error *error) {
    bool intact = true;
    span trainer = find(model, 2, 0, &intact).bytes, normalizer = find(model, 3, 0, &intact).bytes;
    bool is_bpe = find(trainer, 3, 0, &intact).value == BPE;
    bool has_bytes = find(trainer, 35, false, &intact).value;
    bool maps_characters = find(normalizer, 2, 0, &intact).value;
    t->adds_space = find(normalizer, 3, true, &intact).value;
    size_t count = 0;
    for (field f; intact && take_field(&model, &f, &intact);)
        if (f.number == 1 && !take_piece(&t->vocabulary, count++, f.bytes, &intact, error))
            return false;
    if (!intact || count == 0)
        return qd_fail(error, QD_MALFORMED_FILE, "it is not a whole SentencePiece model");
    return (is_bpe && has_bytes && !maps_characters) ||
           qd_fail(error, QD_UNSUPPORTED_MODEL, "llama.cpp would tokenize otherwise, since it %s",
                   !is_bpe      ? "is not BPE"
                   : !has_bytes ? "has no byte fallback"
                                : "normalizes characters");
}

bool qd_read_sentencepiece(qd_tokenizer *t, const qd_file *file, qd_error *error) {
    char *bytes = qd_read_tokenizer_file(file, error);
    memset(t->vocabulary.tokens, 0, t->vocabulary.count * sizeof(qd_token));
    bool ok = bytes && take_model(t, (span){bytes, bytes + file->source.size}, error);
    free(bytes);
    return ok;
}
