/* ggml's types with a codebook. A block has 32 vectors of eight values:
 *
 *     iq1_s    d   indices' low 8   8 x (4 indices' top 3, k of 3, the shift's sign)
 *     iq1_m        indices' low 8   32 x (top 3, the shift's sign)   4 x (4 k of 3, 4 bits of d)
 *     iq2_xxs  d   8 x (4 indices, 4 x 7 signs, k of 4)
 *     iq2_xs   d   32 x (index of 9, 7 signs)                        16 k of 4
 *     iq2_s    d   indices' low 8   signs   indices' top 2           16 k of 4
 *     iq3_xxs  d   64 indices       8 x (4 x 7 signs, k of 4)
 *     iq3_s    d   64 indices' low 8   their top bits   signs        8 k of 4
 *
 * The first scales and the stretches are those that left the least weighted error on Student-t
 * samples and on distilgpt2's weights. */
#include "codecs/codebooks/vector_block.h"

#define FORMAT(name, ...)                                                                          \
    static const qd_block_format name = {.fit = ISA(qd_fit_vector_block),                          \
                                         .read_group = ISA(qd_read_vector_group),                  \
                                         .encode = ISA(qd_encode_vector_block),                    \
                                         .decode = ISA(qd_decode_vector_block),                    \
                                         .vectors = &name##_vectors,                               \
                                         .fields = {__VA_ARGS__}};                                 \
    const qd_codec ISA(qd_##name##_codec) = {.encode = ISA(qd_encode_blocks),                      \
                                             .decode = ISA(qd_decode_blocks),                      \
                                             .block_scales = ISA(qd_vector_block_scales),          \
                                             .steps = &ISA(qd_vector_block_steps),                 \
                                             .format = &(name)}

/* Some bits of each vector's code, or of each group's k. */
#define OF_CODES(from, n) .first = CODES, .count = 32, .low_bit = (from), .bits = (n)
#define OF_K(groups, n) .first = SUB_SCALES, .count = (groups), .bits = (n)
/* Where they lie: `apart` bits from each other, or in runs that begin `bytes` from each other. */
#define EVERY(apart) .step = (apart), .width = 32
#define IN_FOURS(apart, bytes) .step = (apart), .width = 4, .stride = (bytes)

#define IQ1 .book = QD_IQ1_BOOK, .max_k = 7
#define IQ2 .max_k = 15

static const qd_vector_block iq1_s_vectors = {IQ1, .signs = QD_GROUP_SHIFT, .group_values = 32,
                                              .of_rms = 1.2f, .of_largest = 0.05f};
FORMAT(iq1_s, F16_FACTORS(1, 0), {OF_CODES(0, 8), .at = 2, EVERY(8)},
       {OF_CODES(8, 3), .at = 34, IN_FOURS(3, 2)}, {OF_K(8, 3), .at = 35, .shift = 4, EVERY(16)},
       {.first = SUB_MINIMUMS, .count = 8, .bits = 1, .at = 35, .shift = 7, EVERY(16)});

#define NIBBLE_OF_D(n)                                                                             \
    {                                                                                              \
        .first = FACTORS, .count = 1, .low_bit = 4 * (n), .bits = 4, .at = 49 + 2 * (n),           \
        .shift = 4, .width = 1                                                                     \
    }

static const qd_vector_block iq1_m_vectors = {IQ1,
                                              .signs = QD_VECTOR_SHIFT,
                                              .group_values = 16,
                                              .of_rms = 0.71f,
                                              .of_largest = 0.19f,
                                              .stretches = {1.35f}};
FORMAT(iq1_m, {OF_CODES(0, 8), .at = 0, EVERY(8)}, {OF_CODES(8, 3), .at = 32, EVERY(4)},
       {OF_CODES(SIGNS, 1), .at = 32, .shift = 3, EVERY(4)},
       {OF_K(16, 3), .at = 48, IN_FOURS(3, 2)}, NIBBLE_OF_D(0), NIBBLE_OF_D(1), NIBBLE_OF_D(2),
       NIBBLE_OF_D(3));

static const qd_vector_block iq2_xxs_vectors = {IQ2,
                                                .book = QD_IQ2_XXS_BOOK,
                                                .signs = QD_EVEN_SIGNS,
                                                .group_values = 32,
                                                .of_rms = 0.17f,
                                                .of_largest = 0.073f,
                                                .stretches = {1.2f, 0.7f}};
FORMAT(iq2_xxs, F16_FACTORS(1, 0), {OF_CODES(0, 8), .at = 2, IN_FOURS(8, 8)},
       {OF_CODES(SIGNS, 7), .at = 6, IN_FOURS(7, 8)}, {OF_K(8, 4), .at = 9, .shift = 4, EVERY(64)});

static const qd_vector_block iq2_xs_vectors = {IQ2,
                                               .book = QD_IQ2_XS_BOOK,
                                               .signs = QD_EVEN_SIGNS,
                                               .group_values = 16,
                                               .of_rms = 0.16f,
                                               .of_largest = 0.085f,
                                               .stretches = {1.27f, 0.62f, 0.92f}};
FORMAT(iq2_xs, F16_FACTORS(1, 0), {OF_CODES(0, 9), .at = 2, EVERY(16)},
       {OF_CODES(SIGNS, 7), .at = 3, .shift = 1, EVERY(16)}, {OF_K(16, 4), .at = 66, EVERY(4)});

static const qd_vector_block iq2_s_vectors = {IQ2,
                                              .book = QD_IQ2_S_BOOK,
                                              .signs = QD_FREE_SIGNS,
                                              .group_values = 16,
                                              .of_rms = 0.14f,
                                              .of_largest = 0.098f,
                                              .stretches = {0.74f, 1.2f}};
FORMAT(iq2_s, F16_FACTORS(1, 0), {OF_CODES(0, 8), .at = 2, EVERY(8)},
       {OF_CODES(8, 2), .at = 66, EVERY(2)}, {OF_CODES(SIGNS, 8), .at = 34, EVERY(8)},
       {OF_K(16, 4), .at = 74, EVERY(4)});

static const qd_vector_block iq3_xxs_vectors = {.book = QD_IQ3_XXS_BOOK,
                                                .signs = QD_EVEN_SIGNS,
                                                .group_values = 32,
                                                .max_k = 15,
                                                .of_rms = 0.02f,
                                                .of_largest = 0.05f,
                                                .stretches = {1.33f, 1.09f, 0.89f}};
FORMAT(iq3_xxs, F16_FACTORS(1, 0), {OF_CODES(0, 8), .at = 2, EVERY(16)},
       {OF_CODES(SECOND_WORD, 8), .at = 3, EVERY(16)},
       {OF_CODES(SIGNS, 7), .at = 66, IN_FOURS(7, 4)},
       {OF_K(8, 4), .at = 69, .shift = 4, EVERY(32)});

static const qd_vector_block iq3_s_vectors = {.book = QD_IQ3_S_BOOK,
                                              .signs = QD_FREE_SIGNS,
                                              .group_values = 32,
                                              .max_k = 15,
                                              .of_rms = 0.039f,
                                              .of_largest = 0.049f,
                                              .stretches = {0.89f, 1.29f, 1.08f}};
FORMAT(iq3_s, F16_FACTORS(1, 0), {OF_CODES(0, 8), .at = 2, EVERY(16)},
       {OF_CODES(8, 1), .at = 66, EVERY(2)}, {OF_CODES(SECOND_WORD, 8), .at = 3, EVERY(16)},
       {OF_CODES(SECOND_WORD + 8, 1), .at = 66, .shift = 1, EVERY(2)},
       {OF_CODES(SIGNS, 8), .at = 74, EVERY(8)}, {OF_K(8, 4), .at = 106, EVERY(4)});
