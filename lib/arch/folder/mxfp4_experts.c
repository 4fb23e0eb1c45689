#include "arch/folder/mxfp4_experts.h"

#include <stdio.h>

#include "arch/guess/guess.h"
#include "arch/model.h"
#include "formats/gguf/gguf.h"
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

bool qd_is_trained_quantized(const qd_checkpoint *checkpoint, const qd_tensor *tensor) {
    if (qd_has_mxfp4_experts(checkpoint->config))
        return qd_is_quantized(&tensor->layout);
    return qd_pair_is(qd_gguf_architecture(checkpoint), "gpt-oss") &&
           tensor->layout.shape.rank == 3 &&
           tensor->layout.recipe.scheme == qd_scheme_find("mxfp4");
}

typedef struct repacking {
    const qd_tensor *codes, *scales;
} repacking;

static void repack(const uint8_t *codes, uint8_t scale, uint8_t *block) {
    *block++ = scale;
    for (size_t i = 0; i < CODE_BYTES / 2; i++) {
        uint8_t low = codes[i], high = codes[CODE_BYTES / 2 + i];
        *block++ = (uint8_t)((low & 15) | high << 4);
        *block++ = (uint8_t)(low >> 4 | (high & 0xf0));
    }
}

static bool read_blocks(const repacking *r, uint64_t stored, size_t count, uint8_t *blocks,
                        qd_error *error) {
    qd_view code_view = qd_tensor_view(r->codes), scale_view = qd_tensor_view(r->scales);
    uint8_t code_room[BATCH * CODE_BYTES], scale_room[BATCH];
    const uint8_t *codes = qd_view_read(&code_view, stored * CODE_BYTES, count * CODE_BYTES,
                                        code_room, error),
                  *scales =
                      codes ? qd_view_read(&scale_view, stored, count, scale_room, error) : NULL;
    const uint8_t *nan = scales ? memchr(scales, NAN_SCALE, count) : NULL;
    if (nan)
        return qd_fail(error, QD_NONFINITE_VALUE, "row %" PRIu64 " of '%.200s' has a NaN",
                       (stored + (uint64_t)(nan - scales)) / r->scales->layout.cols,
                       r->scales->name);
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
        size_t count = QD_MIN(BATCH, qd_ceil_div(skipped + bytes - done, BLOCK_BYTES));
        if (!read_blocks(r, first, count, blocks, error))
            return false;
        length = QD_MIN(bytes - done, count * BLOCK_BYTES - skipped);
        memcpy((uint8_t *)buffer + done, blocks + skipped, length);
    }
    return true;
}

static bool add_stack(qd_checkpoint *made, const char *name, const qd_tensor *codes,
                      const qd_tensor *scales, qd_error *error) {
    const uint64_t *dims = codes->layout.shape.dims;
    repacking r = {codes, scales};
    if (codes->layout.code_dtype != QD_U8 || scales->layout.code_dtype != QD_U8 ||
        qd_is_quantized(&codes->layout) || qd_is_quantized(&scales->layout))
        return qd_fail(error, QD_MALFORMED_FILE,
                       "MXFP4 must be stored as u8, in whole blocks of 32");
    if (codes->layout.shape.rank != 4 || dims[3] != CODE_BYTES ||
        !qd_shape_equal(&scales->layout.shape, &(qd_shape){3, {dims[0], dims[1], dims[2]}}))
        return qd_fail(error, QD_DIMENSION_MISMATCH,
                       "it and its scales do not have the shapes of MXFP4 blocks");
    qd_recipe recipe = qd_recipe_for(qd_scheme_find("mxfp4"));
    qd_shape shape = {3, {dims[0], dims[1], dims[2] * QD_MXFP4_VALUES}};
    qd_tensor stack = {0};
    if (!qd_layout_init(&stack.layout, &recipe, &shape, QD_BF16, error))
        return false;
    qd_source source = {.size = qd_layout_bytes(&stack.layout),
                        .read = read_repacked,
                        .context = qd_checkpoint_copy(made, &r, sizeof r, error)};
    stack.parts[QD_CODES].source = qd_checkpoint_copy(made, &source, sizeof source, error);
    return source.context && stack.parts[QD_CODES].source &&
           qd_checkpoint_add(made, name, &stack, error);
}

static bool add_joined(const qd_checkpoint *folder, const qd_tensor *tensor, qd_checkpoint *made,
                       qd_error *error) {
    size_t length = strlen(tensor->name);
    if (length >= QD_NAME_BYTES || !qd_matches("*.experts.*_proj_@(blocks|scales)", tensor->name))
        return qd_checkpoint_add(made, tensor->name, tensor, error);
    bool is_codes = qd_matches("*_blocks", tensor->name);
    char name[QD_NAME_BYTES], other[QD_NAME_BYTES + sizeof "_blocks"];
    snprintf(name, sizeof name, "%.*s", (int)(length - strlen("_blocks")), tensor->name);
    snprintf(other, sizeof other, "%s_%s", name, is_codes ? "scales" : "blocks");
    const qd_tensor *partner = qd_tensor_named(folder, other);
    if (!partner)
        return qd_fail(error, QD_MALFORMED_FILE,
                       "config.json calls for a tensor '%s', which is missing", other);
    return !is_codes || add_stack(made, name, tensor, partner, error) ||
           qd_blame(error, "tensor", tensor->name);
}

const qd_checkpoint *qd_join_mxfp4_experts(const qd_checkpoint *folder, qd_arena *arena,
                                           qd_error *error) {
    if (!qd_has_mxfp4_experts(folder->config))
        return folder;
    qd_checkpoint *made = qd_checkpoint_derive(folder, error);
    bool ok = made && qd_arena_own(arena, made, qd_checkpoint_release, error);
    for (size_t i = 0; ok && i < folder->tensors.count; i++)
        ok = add_joined(folder, qd_tensor_at(folder, i), made, error);
    return ok ? made : NULL;
}
