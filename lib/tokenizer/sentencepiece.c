/* SentencePiece's tokenizer.model. */
#include "sentencepiece.pb-c.h"
#include "tokenizer/readers.h"

enum { BPE = 2 };
/* A piece of two bytes unpacks to some hundred. This is room for a million real ones. */
enum { MAX_UNPACKED_BYTES = 192 << 20, ALLOCATION_OVERHEAD = 16 };

static void *allocate(void *context, size_t bytes) {
    size_t *used = context;
    *used += bytes + ALLOCATION_OVERHEAD;
    return *used <= MAX_UNPACKED_BYTES ? malloc(bytes) : NULL;
}

static void release(void *context, void *memory) {
    (void)context;
    free(memory);
}

static bool take_model(const Qd__SentencePiece *model, qd_vocabulary *v, bool *adds_space,
                       qd_error *error) {
    const char *fault = !model->trainer || model->trainer->model_type != BPE ? "is not BPE"
                        : !model->trainer->byte_fallback ? "has no byte fallback"
                        : model->normalizer && model->normalizer->character_map.len
                            ? "normalizes characters"
                            : NULL;
    if (fault)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "llama.cpp would tokenize otherwise, since it %s", fault);
    *adds_space = !model->normalizer || model->normalizer->add_dummy_prefix;
    for (size_t id = 0; id < model->n_pieces; id++) {
        const Qd__Piece *piece = model->pieces[id];
        const char *text = piece->text.len ? (const char *)piece->text.data : "";
        if (!qd_token_set(v, id, text, piece->text.len, qd_token_type_of(piece->type), piece->score,
                          error))
            return false;
    }
    return true;
}

bool qd_read_sentencepiece(const qd_file *file, qd_vocabulary *v, bool *adds_space,
                           qd_error *error) {
    char *bytes = qd_read_tokenizer_file(file, error);
    if (!bytes)
        return false;
    size_t used = 0;
    ProtobufCAllocator allocator = {.alloc = allocate, .free = release, .allocator_data = &used};
    Qd__SentencePiece *model =
        qd__sentence_piece__unpack(&allocator, file->source.size, (const uint8_t *)bytes);
    free(bytes);
    bool ok = model && model->n_pieces > 0 ? take_model(model, v, adds_space, error)
              : used > MAX_UNPACKED_BYTES
                  ? qd_fail(error, QD_TOO_LARGE, "it has too many pieces")
                  : qd_fail(error, QD_MALFORMED_FILE, "it is not a whole SentencePiece model");
    qd__sentence_piece__free_unpacked(model, &allocator);
    return ok;
}
