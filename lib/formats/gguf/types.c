#include "formats/gguf/gguf.h"

#define BLOCKS(id, file_type, name)                                                                \
    { id, file_type, QD_F32, #name }

static const qd_ggml_type types[] = {
    {0, 0, .dtype = QD_F32},
    {1, 1, .dtype = QD_F16},
    {30, 32, .dtype = QD_BF16},
    {24, GGUF_NO_FILE_TYPE, .dtype = QD_I8},
    {25, GGUF_NO_FILE_TYPE, .dtype = QD_I16},
    {26, GGUF_NO_FILE_TYPE, .dtype = QD_I32},
    {27, GGUF_NO_FILE_TYPE, .dtype = QD_I64},
    {28, GGUF_NO_FILE_TYPE, .dtype = QD_F64},
    BLOCKS(2, 2, q4_0),
    BLOCKS(3, 3, q4_1),
    BLOCKS(6, 8, q5_0),
    BLOCKS(7, 9, q5_1),
    BLOCKS(8, 7, q8_0),
    BLOCKS(10, 10, q2_k),
    BLOCKS(11, 11, q3_k),
    BLOCKS(12, 14, q4_k),
    BLOCKS(13, 16, q5_k),
    BLOCKS(14, 18, q6_k),
    BLOCKS(16, 19, iq2_xxs),
    BLOCKS(17, 20, iq2_xs),
    BLOCKS(18, 23, iq3_xxs),
    BLOCKS(19, 24, iq1_s),
    BLOCKS(20, 25, iq4_nl),
    BLOCKS(21, 26, iq3_s),
    BLOCKS(22, 28, iq2_s),
    BLOCKS(23, 30, iq4_xs),
    BLOCKS(29, 31, iq1_m),
    BLOCKS(34, 36, tq1_0),
    BLOCKS(35, 37, tq2_0),
    BLOCKS(39, 38, mxfp4),
    BLOCKS(40, 39, nvfp4),
    BLOCKS(41, 40, q1_0),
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
        if (type->scheme ? !strcmp(type->scheme, scheme->name) : plain && type->dtype == dtype)
            return type;
    return NULL;
}

const qd_scheme *qd_ggml_scheme(const qd_ggml_type *type) {
    return type->scheme ? qd_scheme_find(type->scheme) : qd_keep;
}
