#include "formats/gguf/gguf.h"

#define OURS(id, file_type, scheme)                                                                \
    {                                                                                              \
        id, file_type, QD_F32, { .name = #scheme }                                                 \
    }
#define FOREIGN(id, scheme, b, values, bytes)                                                      \
    {                                                                                              \
        id, GGUF_NO_FILE_TYPE, QD_F32, {                                                           \
#scheme, .bits = (b), .block_values = (values), .block_bits = 8 * (bytes),             \
                     .code_dtype = QD_U8, .granularity = QD_PER_BLOCK, .group_size = (values)      \
        }                                                                                          \
    }

static const qd_ggml_type types[] = {
    {0, 0, .dtype = QD_F32},
    {1, 1, .dtype = QD_F16},
    {30, 32, .dtype = QD_BF16},
    {24, GGUF_NO_FILE_TYPE, .dtype = QD_I8},
    {25, GGUF_NO_FILE_TYPE, .dtype = QD_I16},
    {26, GGUF_NO_FILE_TYPE, .dtype = QD_I32},
    {27, GGUF_NO_FILE_TYPE, .dtype = QD_I64},
    {28, GGUF_NO_FILE_TYPE, .dtype = QD_F64},
    OURS(2, 2, q4_0),
    OURS(3, 3, q4_1),
    OURS(6, 8, q5_0),
    OURS(7, 9, q5_1),
    OURS(8, 7, q8_0),
    OURS(10, 10, q2_k),
    OURS(11, 11, q3_k),
    OURS(12, 14, q4_k),
    OURS(13, 16, q5_k),
    OURS(14, 18, q6_k),
    FOREIGN(16, iq2_xxs, 2, 256, 66),
    FOREIGN(17, iq2_xs, 2, 256, 74),
    FOREIGN(18, iq3_xxs, 3, 256, 98),
    FOREIGN(19, iq1_s, 1, 256, 50),
    OURS(20, 25, iq4_nl),
    FOREIGN(21, iq3_s, 3, 256, 110),
    FOREIGN(22, iq2_s, 2, 256, 82),
    OURS(23, 30, iq4_xs),
    FOREIGN(29, iq1_m, 1, 256, 56),
    OURS(34, 36, tq1_0),
    OURS(35, 37, tq2_0),
    OURS(39, 38, mxfp4),
    FOREIGN(40, nvfp4, 4, 64, 36),
    FOREIGN(41, q1_0, 1, 128, 18),
};

const qd_ggml_type *qd_ggml_type_by_id(uint64_t id) {
    for (const qd_ggml_type *type = types; type < types + QD_COUNT(types); type++)
        if (type->id == id)
            return type;
    return NULL;
}

const qd_ggml_type *qd_ggml_type_for(const qd_scheme *scheme, qd_dtype dtype) {
    bool plain = scheme->granularity == QD_NO_SCALES;
    for (const qd_ggml_type *type = types; type < types + QD_COUNT(types); type++)
        if (type->blocks.name ? !strcmp(type->blocks.name, scheme->name)
                              : plain && type->dtype == dtype)
            return type;
    return NULL;
}

const qd_scheme *qd_ggml_scheme(const qd_ggml_type *type) {
    if (!type->blocks.name)
        return qd_keep;
    return type->blocks.block_values ? &type->blocks : qd_scheme_find(type->blocks.name);
}
