#include "engine/scales.h"

#include "codecs/strip.h"

enum { CHUNK = 2048, MAX_SUB_BLOCKS = 16 };

static bool read_floats(const qd_tensor *tensor, uint64_t first, size_t count, float *scales,
                        qd_error *error) {
    const qd_extent *stored = &tensor->parts[QD_SCALES];
    qd_dtype dtype = tensor->layout.recipe.scale_dtype;
    if (dtype == QD_F32)
        return qd_source_read(stored->source, stored->offset + first * sizeof *scales, scales,
                              count * sizeof *scales, error);
    for (size_t at = 0; at < count; at += CHUNK) {
        uint16_t narrow[CHUNK];
        float wide[CHUNK + QD_SLACK];
        size_t length = QD_MIN(CHUNK, count - at);
        if (!qd_source_read(stored->source, stored->offset + (first + at) * sizeof *narrow, narrow,
                            length * sizeof *narrow, error))
            return false;
        qd_values[QD_SCALAR]->widen(dtype, (uint8_t *)narrow, length, wide);
        memcpy(scales + at, wide, length * sizeof *wide);
    }
    return true;
}

static bool write_floats(const qd_placed *tensor, const qd_sink *sink, uint64_t first, size_t count,
                         const float *scales, qd_error *error) {
    uint64_t offset = tensor->offsets[QD_SCALES];
    qd_dtype dtype = tensor->layout.recipe.scale_dtype;
    if (dtype == QD_F32)
        return qd_sink_write(sink, offset + first * sizeof *scales, scales, count * sizeof *scales,
                             error);
    for (size_t at = 0; at < count; at += CHUNK) {
        uint16_t narrow[CHUNK];
        size_t length = QD_MIN(CHUNK, count - at);
        qd_values[QD_SCALAR]->narrow(dtype, scales + at, length, (uint8_t *)narrow);
        if (!qd_sink_write(sink, offset + (first + at) * sizeof *narrow, narrow,
                           length * sizeof *narrow, error))
            return false;
    }
    return true;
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
    uint64_t units = qd_is_decodable(&tensor->layout) ? tensor->layout.units : 0;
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
