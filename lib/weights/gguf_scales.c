#include "weights/gguf_scales.h"

#include <stdio.h>

#include "arch/guess/guess.h"
#include "codecs/strip.h"
#include "core/warnings.h"
#include "formats/gguf/gguf.h"
#include "tensor/computed.h"
#include "tensor/lazy.h"

enum { MAX_NAME = 512, DECODED_VALUES = 4096 /* at once: a strip */ };

typedef struct scaled {
    const qd_tensor *matrix, *scales;
} scaled;

static bool decode_rows(qd_isa isa, const qd_tensor *matrix, uint64_t first, qd_matrix rows,
                        qd_error *error) {
    const qd_layout *layout = &matrix->layout;
    const qd_extent *stored = &matrix->parts[QD_CODES];
    size_t bytes = rows.rows * layout->row_bytes;
    uint8_t *codes = qd_allocate(bytes + QD_SLACK * sizeof(float), 1, error);
    bool ok = codes && qd_source_read(stored->source, stored->offset + first * layout->row_bytes,
                                      codes, bytes, error);
    for (uint64_t row = 0; ok && row < rows.rows; row++) {
        for (uint64_t col = 0; col < rows.cols; col += DECODED_VALUES) {
            qd_region region = {row, col, 1, QD_MIN(DECODED_VALUES, rows.cols - col)};
            qd_strip strip = {region, qd_region_first(layout, &region), region.cols,
                              .codes = {codes + qd_codes_offset(layout, &region)}};
            layout->recipe.scheme->codec[isa]->decode(layout, &strip, qd_at(rows, row, col));
        }
    }
    free(codes);
    return ok;
}

static bool fill(const void *context, qd_isa isa, uint64_t first, qd_matrix rows, qd_error *error) {
    const scaled *s = context;
    const qd_layout *layout = &s->matrix->layout;
    bool ok = qd_is_quantized(layout) ? decode_rows(isa, s->matrix, first, rows, error)
                                      : qd_read_wide(isa, s->matrix, first * rows.cols,
                                                     rows.rows * rows.cols, rows.data, error);
    uint64_t height = layout->numel / rows.cols / s->scales->layout.numel;
    float scale = 0;
    for (size_t row = 0; ok && row < rows.rows; row++) {
        if (row == 0 || (first + row) % height == 0)
            ok = qd_read_floats(s->scales, (first + row) / height, 1, &scale, error);
        for (size_t col = 0; col < rows.cols; col++)
            *qd_at(rows, row, col) *= scale;
    }
    return ok;
}

/* Gemma 4 has a scale for each expert's output as a part of the model, and needs that tensor. */
static bool is_part_of_model(const qd_checkpoint *c, const char *name) {
    return qd_pair_is(qd_gguf_architecture(c), "gemma4") && qd_matches("*.ffn_down_exps.*", name);
}

static const qd_tensor *beside(const qd_checkpoint *c, const qd_tensor *tensor, const char *leaf) {
    char name[MAX_NAME];
    const char *dot = strrchr(tensor->name, '.'), *fused = strstr(tensor->name, "gate_up_exps.");
    snprintf(name, sizeof name, "%.*s.%s", dot ? (int)(dot - tensor->name) : 0, tensor->name, leaf);
    const qd_tensor *found = qd_tensor_named(c, name);
    if (found || !fused)
        return found;
    snprintf(name, sizeof name, "%.*sup_exps.%s", (int)(fused - tensor->name), tensor->name, leaf);
    return qd_tensor_named(c, name);
}

/* NULL if the tensor is no matrix with a scale that quantd can apply. */
static const qd_tensor *scales_of(const qd_checkpoint *c, const qd_tensor *tensor) {
    const qd_layout *layout = &tensor->layout;
    const qd_tensor *scales = beside(c, tensor, "scale");
    if (!scales || !qd_matches("*.weight", tensor->name))
        return NULL;
    bool is_nvfp4 = !strcmp(layout->recipe.scheme->name, "nvfp4");
    uint64_t count = scales->layout.numel;
    bool fits = layout->shape.rank >= 2 && layout->numel && !qd_is_quantized(&scales->layout) &&
                qd_dtypes[layout->dtype].kind == QD_FLOAT &&
                (!qd_is_quantized(layout) || layout->recipe.scheme->codec[QD_SCALAR]) &&
                (count == 1 || (layout->shape.rank == 3 && count == layout->shape.dims[0]));
    bool is_of_layer = qd_matches("blk.*", tensor->name) && !is_part_of_model(c, tensor->name);
    return fits && (is_nvfp4 || is_of_layer) ? scales : NULL;
}

static float one(float value) {
    (void)value;
    return 1;
}

static bool add_tensors(const qd_checkpoint *given, const bool *is_used, qd_checkpoint *made,
                        qd_error *error) {
    static const qd_formula formula = {.fill = fill};
    qd_tensor_cache *cache = qd_tensor_cache_new(&made->arena, error);
    bool ok = cache != NULL;
    for (size_t i = 0; ok && i < given->tensors.count; i++) {
        qd_tensor tensor = *qd_tensor_at(given, i);
        scaled s = {qd_tensor_at(given, i), scales_of(given, &tensor)};
        if (is_used[i] &&
            !(qd_matches("*.scale", tensor.name) && is_part_of_model(given, tensor.name)))
            continue;
        ok = (!is_used[i] || qd_lazy_map(&made->arena, &tensor, one, error)) &&
             (!s.scales || qd_computed(cache, &formula, &s, sizeof s, &s.matrix->layout.shape,
                                       QD_F32, &tensor, error)) &&
             qd_checkpoint_add(made, tensor.name, &tensor, error);
    }
    if (ok)
        qd_tensor_cache_count(cache, &made->held_bytes, &made->reading_bytes);
    return ok;
}

qd_checkpoint *qd_apply_gguf_scales(qd_checkpoint *given, bool warns, qd_error *error) {
    if (!given->gguf)
        return given;
    bool *is_used = qd_allocate(given->tensors.count, sizeof *is_used, error);
    size_t matrices = 0;
    for (size_t i = 0; is_used && i < given->tensors.count; i++) {
        const qd_tensor *scales = scales_of(given, qd_tensor_at(given, i)),
                        *inputs = scales ? beside(given, scales, "input_scale") : NULL;
        matrices += scales != NULL;
        if (scales)
            is_used[scales - qd_tensor_at(given, 0)] = true;
        if (inputs)
            is_used[inputs - qd_tensor_at(given, 0)] = true;
    }
    qd_checkpoint *made = matrices ? qd_checkpoint_derive(given, error) : is_used ? given : NULL;
    if (!made) {
        qd_checkpoint_free(given);
    } else if (matrices &&
               !(qd_checkpoint_own(made, given, qd_checkpoint_release, error) &&
                 add_tensors(given, is_used, made, error) &&
                 (!warns ||
                  qd_warn(&made->warnings, QD_ALREADY_QUANTIZED, NULL, error,
                          "%zu matrices were decoded first, with their `.scale` tensors; the two "
                          "errors add up, so start from the original model if you can",
                          matrices)))) {
        qd_checkpoint_free(made);
        made = NULL;
    }
    free(is_used);
    return made;
}
