/* Token ids as an .npy array of any rank, which is read row by row. */
#include "formats/numpy/numpy.h"
#include "tokenizer/text/file.h"

enum { BLOCK_IDS = 1024 };

static bool read_ids(const qd_tensor *tensor, size_t vocab_size, size_t limit, qd_list *ids,
                     qd_error *error) {
    const qd_dtype_traits *type = &qd_dtypes[tensor->layout.dtype];
    if (type->kind != QD_SIGNED && type->kind != QD_UNSIGNED)
        return qd_fail(error, QD_UNSUPPORTED_DTYPE, "token ids must be integers, not %s",
                       type->name);
    qd_view view = qd_tensor_view(tensor);
    size_t total = QD_MIN(tensor->layout.numel, limit), spare = 64 - 8 * type->bytes;
    uint8_t buffer[BLOCK_IDS * sizeof(uint64_t)];
    for (size_t first = 0; first < total; first += BLOCK_IDS) {
        size_t count = QD_MIN(total - first, BLOCK_IDS);
        const uint8_t *values = qd_view_read(&view, first, count, buffer, error);
        uint32_t *room = values ? qd_list_extend(ids, count, sizeof *room, error) : NULL;
        if (!room)
            return false;
        for (size_t i = 0; i < count; i++) {
            uint64_t id = qd_load_uint(values + i * type->bytes, type->bytes);
            int64_t extended = (int64_t)(id << spare) >> spare;
            bool is_negative = type->kind == QD_SIGNED && extended < 0;
            if (is_negative || id >= vocab_size)
                return qd_fail(error, QD_OUT_OF_RANGE,
                               "its value %zu is %s%" PRIu64
                               ", but the model's token ids run from 0 to %zu",
                               first + i, is_negative ? "-" : "",
                               is_negative ? -(uint64_t)extended : id, vocab_size - 1);
            room[i] = (uint32_t)id;
        }
    }
    return true;
}

bool qd_read_token_ids(const qd_source *source, size_t vocab_size, size_t limit, qd_list *ids,
                       qd_error *error) {
    qd_checkpoint *array = qd_checkpoint_new(error);
    bool ok = array && qd_npy_reader.read(array, source, &(qd_hints){.name = "ids"}, error) &&
              read_ids(qd_tensor_at(array, 0), vocab_size, limit, ids, error);
    qd_checkpoint_free(array);
    return ok;
}
