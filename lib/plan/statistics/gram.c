#include "plan/statistics/gram.h"

#include <stdio.h>

#include "engine/rows.h"

#define COUNTS_SUFFIX ".counts"
/* "QDXTX" and a version. An observer's record begins with a small number. */
#define MARK UINT64_C(0x0000015854584451)

enum {
    MAX_NAME = 1024,
    MAX_SIZE = 1 << 15,
    MAX_STORED_SIZE = 1 << 14, /* its record has 537 MB, and the databases take 1 GB */
    ROWS_AT_ONCE = 256,
};

const char *const qd_gram_suffixes[2] = {".in_products", ".row_products"};

/* The length of the name without the suffix, or 0 if it does not end so. */
static size_t stem_length(const char *name, const char *suffix) {
    size_t length = strlen(name), tail = strlen(suffix);
    return length > tail && length < MAX_NAME && !strcmp(name + length - tail, suffix)
               ? length - tail
               : 0;
}

static const qd_tensor *sibling(const qd_checkpoint *checkpoint, const qd_tensor *tensor,
                                const char *own_suffix, const char *suffix) {
    char name[2 * MAX_NAME];
    size_t length = stem_length(tensor->name, own_suffix);
    snprintf(name, sizeof name, "%.*s%s", (int)length, tensor->name, suffix);
    return length ? qd_tensor_named(checkpoint, name) : NULL;
}

bool qd_is_gram(const qd_tensor *tensor) {
    return stem_length(tensor->name, qd_gram_suffixes[0]) ||
           stem_length(tensor->name, qd_gram_suffixes[1]);
}

bool qd_is_gram_count(const qd_checkpoint *checkpoint, const qd_tensor *tensor) {
    return sibling(checkpoint, tensor, COUNTS_SUFFIX, qd_gram_suffixes[0]) ||
           sibling(checkpoint, tensor, COUNTS_SUFFIX, qd_gram_suffixes[1]);
}

static bool is_plain_numbers(const qd_tensor *tensor) {
    return !qd_is_quantized(&tensor->layout) &&
           qd_dtypes[tensor->layout.code_dtype].kind != QD_OPAQUE;
}

bool qd_gram_in(const qd_checkpoint *checkpoint, const qd_tensor *tensor, qd_statistics *found,
                qd_error *error) {
    const qd_layout *layout = &tensor->layout;
    bool by_rows = stem_length(tensor->name, qd_gram_suffixes[1]) > 0;
    const qd_tensor *counts = sibling(checkpoint, tensor, qd_gram_suffixes[by_rows], COUNTS_SUFFIX);
    float tokens = 0;
    if (!is_plain_numbers(tensor) || layout->shape.rank != 2 || layout->rows != layout->cols ||
        !layout->numel)
        return qd_fail(error, QD_MALFORMED_FILE, "'%.200s' must be a square matrix of numbers",
                       tensor->name);
    if (layout->rows > MAX_SIZE)
        return qd_fail(error, QD_TOO_LARGE, "'%.200s' has more than %d rows", tensor->name,
                       MAX_SIZE);
    if (counts && is_plain_numbers(counts) && counts->layout.numel == 1 &&
        !qd_read_finite(counts, 0, 1, &tokens, error))
        return false;
    if (!(tokens >= 1 && tokens <= 0x1p48f))
        return qd_fail(error, QD_MALFORMED_FILE,
                       "'%.200s' needs a tensor beside it that ends in " COUNTS_SUFFIX
                       " and holds the number of inputs",
                       tensor->name);
    found->of = by_rows ? QD_OF_ROW_INPUTS : QD_OF_INPUTS;
    found->channels = layout->rows;
    found->tokens = (uint64_t)tokens;
    found->gram.square = tensor;
    return true;
}

bool qd_gram_diagonal(const qd_statistics *s, float *diagonal, qd_error *error) {
    for (size_t i = 0; i < s->channels; i++) {
        if (!s->gram.square)
            diagonal[i] = s->gram.triangle[qd_triangle_values(i) + i];
        else if (!qd_read_finite(s->gram.square, i * s->channels + i, 1, &diagonal[i], error))
            return false;
    }
    return true;
}

/* ---- Records ---- */

size_t qd_gram_record_bytes(const qd_gram_record *record) {
    return sizeof *record + qd_triangle_values(record->size) * sizeof(float);
}

qd_gram_record *qd_gram_record_of(qd_engine *engine, const qd_statistics *s, qd_error *error) {
    qd_gram_record head = {.mark = MARK, .size = s->channels, .tokens = s->tokens};
    if (head.size > MAX_STORED_SIZE) {
        qd_fail(error, QD_TOO_LARGE,
                "a calibration holds products of at most %d inputs; give the file as `importance`",
                MAX_STORED_SIZE);
        return NULL;
    }
    qd_matrix room = {0};
    qd_gram_record *record = qd_allocate(1, qd_gram_record_bytes(&head), error);
    bool ok = record && qd_matrix_init(&room, QD_MIN(ROWS_AT_ONCE, head.size), head.size, error);
    for (size_t row = 0; ok && row < head.size; row++) {
        if (row % room.rows == 0)
            ok = qd_read_rows(engine, s->gram.square, row,
                              qd_rows(room, 0, QD_MIN(room.rows, head.size - row)), error);
        memcpy(record->triangle + qd_triangle_values(row), qd_at(room, row % room.rows, 0),
               (row + 1) * sizeof(float));
    }
    free(room.data);
    if (ok)
        return memcpy(record, &head, sizeof head);
    free(record);
    return NULL;
}

bool qd_is_gram_record(const void *data, size_t bytes) {
    return bytes >= sizeof(qd_gram_record) && qd_load_uint(data, sizeof(uint64_t)) == MARK;
}

qd_gram_record *qd_gram_record_restore(const void *data, size_t bytes, qd_error *error) {
    qd_gram_record head;
    assert(qd_is_gram_record(data, bytes));
    memcpy(&head, data, sizeof head);
    if (!head.size || head.size > MAX_STORED_SIZE || !head.tokens ||
        bytes != qd_gram_record_bytes(&head)) {
        qd_fail(error, QD_MALFORMED_FILE, "its stored calibration is damaged");
        return NULL;
    }
    qd_gram_record *record = qd_allocate(1, bytes, error);
    if (!record)
        return NULL;
    memcpy(record, data, bytes);
    bool sound = true;
    for (size_t i = 0; i < qd_triangle_values(head.size); i++)
        sound &= isfinite(record->triangle[i]);
    if (sound)
        return record;
    free(record);
    qd_fail(error, QD_MALFORMED_FILE, "its stored calibration is damaged");
    return NULL;
}

void qd_gram_record_add(qd_gram_record *record, const qd_gram_record *more) {
    assert(record->size == more->size);
    record->tokens += more->tokens;
    for (size_t i = 0; i < qd_triangle_values(record->size); i++)
        record->triangle[i] =
            fmaxf(fminf(record->triangle[i] + more->triangle[i], FLT_MAX), -FLT_MAX);
}
