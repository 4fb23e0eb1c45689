#include "engine/scales.h"

#include "codecs/strip.h"

enum { CHUNK = 2048, MAX_SUB_BLOCKS = 16, POWER_BIAS = 127 /* of an E8M0 scale */ };

/* ---- Single numbers ---- */

bool qd_read_number(const qd_tensor *tensor, qd_part part, float *number, qd_error *error) {
    qd_entry entry;
    uint8_t stored[sizeof(float)];
    float wide[QD_SLACK];
    if (!qd_layout_entry(&tensor->layout, part, &entry))
        return true;
    if (!qd_source_read(tensor->parts[part].source, tensor->parts[part].offset, stored, entry.bytes,
                        error))
        return false;
    qd_values[QD_SCALAR]->widen(entry.dtype, stored, 1, wide);
    *number = wide[0];
    return (*number > 0 && isfinite(*number)) ||
           qd_fail(error, QD_INVALID_SCALE, "a scale of the whole tensor is %g", *number);
}

bool qd_write_number(const qd_placed *tensor, qd_part part, float number, const qd_sink *sink,
                     qd_error *error) {
    qd_entry entry;
    uint8_t stored[sizeof(float)];
    float wide[QD_SLACK] = {number};
    if (!qd_layout_entry(&tensor->layout, part, &entry))
        return true;
    qd_values[QD_SCALAR]->round_scales(&(qd_recipe){.scale_dtype = entry.dtype}, wide, 1);
    qd_values[QD_SCALAR]->narrow(entry.dtype, wide, 1, stored);
    return qd_sink_write(sink, tensor->offsets[part], stored, entry.bytes, error);
}

/* ---- Scales ---- */

static bool read_floats(const qd_tensor *tensor, uint64_t first, size_t count, float *scales,
                        qd_error *error) {
    const qd_extent *stored = &tensor->parts[QD_SCALES];
    qd_dtype dtype = tensor->layout.recipe.scale_dtype;
    size_t size = qd_dtypes[dtype].bytes;
    float global = 1;
    if (dtype == QD_F32)
        return qd_source_read(stored->source, stored->offset + first * size, scales, count * size,
                              error);
    if (!qd_read_number(tensor, QD_GLOBAL_SCALE, &global, error))
        return false;
    for (size_t at = 0; at < count; at += CHUNK) {
        uint8_t narrow[2 * CHUNK];
        float wide[CHUNK + QD_SLACK];
        size_t length = QD_MIN(CHUNK, count - at);
        if (!qd_source_read(stored->source, stored->offset + (first + at) * size, narrow,
                            length * size, error))
            return false;
        if (dtype != QD_F8_E8M0)
            qd_values[QD_SCALAR]->widen(dtype, narrow, length, wide);
        for (size_t i = 0; i < length; i++)
            scales[at + i] =
                dtype == QD_F8_E8M0 ? ldexpf(1, narrow[i] - POWER_BIAS) : wide[i] / global;
    }
    return true;
}

static void narrow_scales(const qd_recipe *recipe, const float *scales, size_t count,
                          uint8_t *stored) {
    float wide[CHUNK + QD_SLACK];
    for (size_t i = 0; recipe->scale_dtype == QD_F8_E8M0 && i < count; i++)
        stored[i] = (uint8_t)(ilogbf(scales[i]) + POWER_BIAS);
    for (size_t i = 0; recipe->scale_dtype == QD_F8_E4M3 && i < qd_round_up(count, QD_SLACK); i++)
        wide[i] = i < count ? scales[i] * recipe->global_scale : 0;
    if (recipe->scale_dtype != QD_F8_E8M0)
        qd_values[QD_SCALAR]->narrow(
            recipe->scale_dtype, recipe->scale_dtype == QD_F8_E4M3 ? wide : scales, count, stored);
}

static bool write_floats(const qd_placed *tensor, const qd_sink *sink, uint64_t first, size_t count,
                         const float *scales, qd_error *error) {
    const qd_recipe *recipe = &tensor->layout.recipe;
    size_t size = qd_dtypes[recipe->scale_dtype].bytes;
    uint64_t offset = tensor->offsets[QD_SCALES] + first * size;
    if (recipe->scale_dtype == QD_F32)
        return qd_sink_write(sink, offset, scales, count * size, error);
    for (size_t at = 0; at < count; at += CHUNK) {
        uint8_t narrow[2 * CHUNK];
        size_t length = QD_MIN(CHUNK, count - at);
        narrow_scales(recipe, scales + at, length, narrow);
        if (!qd_sink_write(sink, offset + at * size, narrow, length * size, error))
            return false;
    }
    return true;
}

/* ---- Zero points ---- */

static bool read_packed_zero_points(const qd_tensor *tensor, uint64_t first, size_t count,
                                    int32_t *zero_points, qd_error *error) {
    const qd_layout *layout = &tensor->layout;
    const qd_scheme *scheme = layout->recipe.scheme;
    const qd_extent *stored = &tensor->parts[QD_ZERO_POINTS];
    uint64_t across = layout->units / layout->rows, height = qd_word_rows(layout);
    for (size_t at = 0, length; at < count; at += length) {
        uint64_t row = (first + at) / across, col = (first + at) % across;
        length = QD_MIN(count - at, across - col);
        if (!qd_source_read(stored->source,
                            stored->offset + (row / height * across + col) * sizeof(uint32_t),
                            zero_points + at, length * sizeof(uint32_t), error))
            return false;
        for (int32_t *word = zero_points + at; word < zero_points + at + length; word++)
            *word = (int32_t)((uint32_t)*word >> row % height * (unsigned)scheme->bits &
                              ((1u << scheme->bits) - 1)) +
                    scheme->code_min;
    }
    return true;
}

/* The units are whole rows, which begin with a word and end with one or with the tensor. */
static bool write_packed_zero_points(const qd_placed *tensor, const qd_sink *sink, uint64_t first,
                                     size_t count, const int32_t *zero_points, qd_error *error) {
    const qd_layout *layout = &tensor->layout;
    const qd_scheme *scheme = layout->recipe.scheme;
    uint64_t across = layout->units / layout->rows, height = qd_word_rows(layout);
    assert(first % (height * across) == 0 &&
           (count % (height * across) == 0 || first + count == layout->units));
    size_t word_count = qd_ceil_div(count / across, height) * across;
    uint32_t *words = qd_allocate(word_count, sizeof *words, error);
    for (size_t i = 0; words && i < count; i++)
        words[i / across / height * across + i % across] |=
            (uint32_t)(zero_points[i] - scheme->code_min)
            << i / across % height * (unsigned)scheme->bits;
    bool ok = words &&
              qd_sink_write(sink, tensor->offsets[QD_ZERO_POINTS] + first / height * sizeof *words,
                            words, word_count * sizeof *words, error);
    free(words);
    return ok;
}

/* The bit at which a unit's zero point begins, where they are packed along each row. */
static uint64_t row_zero_point_bit(const qd_layout *layout, uint64_t unit) {
    return 8 * qd_row_zero_point_bytes(layout) * (unit / layout->row_units) +
           unit % layout->row_units * (unsigned)layout->recipe.scheme->bits;
}

static bool read_row_zero_points(const qd_tensor *tensor, uint64_t first, size_t count,
                                 int32_t *zero_points, qd_error *error) {
    const qd_layout *layout = &tensor->layout;
    const qd_scheme *scheme = layout->recipe.scheme;
    const qd_extent *stored = &tensor->parts[QD_ZERO_POINTS];
    uint64_t start = row_zero_point_bit(layout, first) / 8,
             size = row_zero_point_bit(layout, first + count - 1) / 8 + 1 - start;
    uint8_t *bytes = qd_allocate(size, 1, error);
    bool ok = bytes && qd_source_read(stored->source, stored->offset + start, bytes, size, error);
    for (size_t i = 0; ok && i < count; i++) {
        uint64_t bit = row_zero_point_bit(layout, first + i);
        zero_points[i] =
            (bytes[bit / 8 - start] >> bit % 8 & ((1 << scheme->bits) - 1)) + scheme->code_min;
    }
    free(bytes);
    return ok;
}

/* The units are whole rows. */
static bool write_row_zero_points(const qd_placed *tensor, const qd_sink *sink, uint64_t first,
                                  size_t count, const int32_t *zero_points, qd_error *error) {
    const qd_layout *layout = &tensor->layout;
    const qd_scheme *scheme = layout->recipe.scheme;
    assert(first % layout->row_units == 0 && count % layout->row_units == 0);
    uint64_t row_bytes = qd_row_zero_point_bytes(layout),
             size = count / layout->row_units * row_bytes,
             row_bits = layout->row_units * (unsigned)scheme->bits;
    uint8_t *bytes = qd_allocate(size, 1, error);
    for (size_t row = 0; bytes && row < size; row += row_bytes)
        for (size_t bit = 0; bit < row_bits; bit += (unsigned)scheme->bits)
            bytes[row + bit / 8] |= (uint8_t)((*zero_points++ - scheme->code_min) << bit % 8);
    bool ok =
        bytes &&
        qd_sink_write(sink, tensor->offsets[QD_ZERO_POINTS] + row_zero_point_bit(layout, first) / 8,
                      bytes, size, error);
    free(bytes);
    return ok;
}

bool qd_read_scales(const qd_tensor *tensor, uint64_t first, size_t count, float *scales,
                    int32_t *zero_points, qd_error *error) {
    if (!read_floats(tensor, first, count, scales, error))
        return false;
    if (tensor->layout.recipe.symmetric) {
        int32_t zero_point = qd_symmetric_zero_point(tensor->layout.recipe.scheme);
        for (size_t i = 0; i < count; i++)
            zero_points[i] = zero_point;
        return true;
    }
    if (tensor->layout.recipe.packs_row_zero_points)
        return read_row_zero_points(tensor, first, count, zero_points, error);
    if (tensor->layout.recipe.packs_zero_points)
        return read_packed_zero_points(tensor, first, count, zero_points, error);
    const qd_dtype_traits *type = &qd_dtypes[qd_zero_point_dtype(&tensor->layout)];
    const uint8_t *bytes = (const uint8_t *)zero_points;
    const qd_extent *stored = &tensor->parts[QD_ZERO_POINTS];
    if (!qd_source_read(stored->source, stored->offset + first * type->bytes, zero_points,
                        count * type->bytes, error))
        return false;
    int32_t sign = type->kind == QD_SIGNED ? 1 << (8 * type->bytes - 1) : 0;
    for (size_t i = count; i-- > 0;) /* widened where they lie, so from the back */
        zero_points[i] =
            ((type->bytes == 1 ? bytes[i] : bytes[2 * i] | bytes[2 * i + 1] << 8) ^ sign) - sign;
    return true;
}

bool qd_write_scales(const qd_placed *tensor, const qd_sink *sink, uint64_t first, size_t count,
                     const float *scales, const int32_t *zero_points, qd_error *error) {
    if (!write_floats(tensor, sink, first, count, scales, error))
        return false;
    if (tensor->layout.recipe.packs_row_zero_points)
        return write_row_zero_points(tensor, sink, first, count, zero_points, error);
    if (tensor->layout.recipe.packs_zero_points)
        return write_packed_zero_points(tensor, sink, first, count, zero_points, error);
    size_t size = qd_dtypes[qd_zero_point_dtype(&tensor->layout)].bytes;
    for (size_t at = 0; at < count && !tensor->layout.recipe.symmetric; at += CHUNK) {
        uint8_t narrow[2 * CHUNK];
        size_t length = QD_MIN(CHUNK, count - at);
        for (size_t i = 0; i < length; i++) /* a high byte that is not wanted is overwritten */
            memcpy(narrow + i * size, &zero_points[at + i], 2);
        if (!qd_sink_write(sink, tensor->offsets[QD_ZERO_POINTS] + (first + at) * size, narrow,
                           length * size, error))
            return false;
    }
    return true;
}

/* These list some of the scales from `first`, and return how many, or 0 on failure. */

static size_t list_from_grid(const qd_tensor *tensor, uint64_t first, size_t count, qd_scale *out,
                             qd_error *error) {
    float scales[CHUNK];
    int32_t zero_points[CHUNK];
    count = QD_MIN(count, CHUNK);
    if (!qd_read_scales(tensor, first, count, scales, zero_points, error))
        return 0;
    for (size_t i = 0; i < count; i++)
        out[i] = (qd_scale){.scale = scales[i], .zero_point = zero_points[i]};
    return count;
}

static size_t list_from_blocks(const qd_tensor *tensor, uint64_t first, size_t count, qd_scale *out,
                               qd_error *error) {
    const qd_scheme *scheme = tensor->layout.recipe.scheme;
    const qd_extent *codes = &tensor->parts[QD_CODES];
    uint8_t blocks[16 * CHUNK];
    size_t size = scheme->block_bits / 8, each = scheme->block_values / scheme->group_size;
    size_t skip = first % each,
           block_count = QD_MIN(qd_ceil_div(skip + count, each), sizeof blocks / size);
    if (!qd_source_read(codes->source, codes->offset + first / each * size, blocks,
                        block_count * size, error))
        return 0;
    size_t listed = 0;
    for (size_t block = 0; block < block_count; block++, skip = 0) {
        qd_scale scales[MAX_SUB_BLOCKS];
        scheme->codec[QD_SCALAR]->block_scales(&tensor->layout, blocks + block * size, scales);
        for (size_t i = skip; i < each && listed < count; i++)
            out[listed++] = scales[i];
    }
    return listed;
}

bool qd_list_scales(const qd_tensor *tensor, uint64_t first, size_t count, qd_scale *scales,
                    qd_error *error) {
    uint64_t units = tensor->layout.units;
    if (first > units || count > units - first)
        return qd_fail(error, QD_OUT_OF_RANGE, "it has only %" PRIu64 " scales", units);
    for (size_t done = 0, listed; done < count; done += listed) {
        listed = (qd_has_grid(&tensor->layout) ? list_from_grid : list_from_blocks)(
            tensor, first + done, count - done, scales + done, error);
        if (!listed)
            return false;
    }
    return true;
}
