#include "arch/folder/mxfp4_experts.h"

#include "formats/json/settings.h"

/* ggml's block is the exponent, and then bytes that each hold codes i and i + 16. */
enum {
    CODE_BYTES = QD_MXFP4_VALUES / 2,
    BLOCK_BYTES = 1 + CODE_BYTES,
    BATCH = 256,
    NAN_SCALE = 255
};

bool qd_has_mxfp4_experts(const json_t *config) {
    return qd_setting_is(config, "model_type", "gpt_oss") &&
           qd_setting_is(qd_setting(config, "quantization_config"), "quant_method", "mxfp4");
}

typedef struct repacking {
    qd_mxfp4_parts parts;
    uint64_t blocks_in_row;
} repacking;

static void repack(const uint8_t *codes, uint8_t scale, uint8_t *block) {
    *block++ = scale;
    for (size_t i = 0; i < CODE_BYTES / 2; i++) {
        uint8_t low = codes[i], high = codes[CODE_BYTES / 2 + i];
        *block++ = (uint8_t)((low & 15) | high << 4);
        *block++ = (uint8_t)(low >> 4 | (high & 0xf0));
    }
}

/* Blocks of one row. */
static bool read_blocks(const repacking *r, uint64_t first, size_t count, uint8_t *blocks,
                        qd_error *error) {
    uint64_t row = first / r->blocks_in_row * r->parts.step + r->parts.first,
             stored = row * r->blocks_in_row + first % r->blocks_in_row;
    qd_view code_view = qd_tensor_view(r->parts.codes),
            scale_view = qd_tensor_view(r->parts.scales);
    uint8_t code_room[BATCH * CODE_BYTES], scale_room[BATCH];
    const uint8_t *codes = qd_view_read(&code_view, stored * CODE_BYTES, count * CODE_BYTES,
                                        code_room, error),
                  *scales =
                      codes ? qd_view_read(&scale_view, stored, count, scale_room, error) : NULL;
    if (scales && memchr(scales, NAN_SCALE, count))
        return qd_fail(error, QD_NONFINITE_VALUE, "row %" PRIu64 " of '%.200s' has a NaN", row,
                       r->parts.scales->name);
    for (size_t i = 0; scales && i < count; i++)
        repack(codes + i * CODE_BYTES, scales[i], blocks + i * BLOCK_BYTES);
    return scales != NULL;
}

static bool read_repacked(const qd_source *self, uint64_t offset, void *buffer, size_t bytes,
                          qd_error *error) {
    const repacking *r = self->context;
    uint8_t blocks[BATCH * BLOCK_BYTES];
    for (size_t done = 0, length; done < bytes; done += length) {
        uint64_t first = (offset + done) / BLOCK_BYTES, skipped = (offset + done) % BLOCK_BYTES;
        size_t count = QD_MIN(BATCH, r->blocks_in_row - first % r->blocks_in_row);
        if (!read_blocks(r, first, count, blocks, error))
            return false;
        length = QD_MIN(bytes - done, count * BLOCK_BYTES - skipped);
        memcpy((uint8_t *)buffer + done, blocks + skipped, length);
    }
    return true;
}

bool qd_lazy_mxfp4(qd_arena *arena, const qd_mxfp4_parts *parts, const qd_shape *shape,
                   qd_tensor *tensor, qd_error *error) {
    uint64_t cols = shape->dims[shape->rank - 1];
    if (parts->codes->layout.dtype != QD_U8 || parts->scales->layout.dtype != QD_U8 ||
        cols % QD_MXFP4_VALUES)
        return qd_fail(error, QD_MALFORMED_FILE,
                       "MXFP4 must be stored as u8, in whole blocks of 32");
    qd_recipe recipe = qd_recipe_for(qd_scheme_find("mxfp4"));
    *tensor = (qd_tensor){0};
    if (!qd_layout_init(&tensor->layout, &recipe, shape, QD_F32, error))
        return false;
    repacking r = {*parts, cols / QD_MXFP4_VALUES};
    qd_source source = {.size = qd_layout_bytes(&tensor->layout),
                        .read = read_repacked,
                        .context = qd_arena_copy(arena, &r, sizeof r, error)};
    tensor->parts[QD_CODES].source = qd_arena_copy(arena, &source, sizeof source, error);
    return source.context && tensor->parts[QD_CODES].source;
}
