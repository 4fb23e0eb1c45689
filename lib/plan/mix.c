/* A named mix gives each tensor the type that llama.cpp's mix of that name does, since people pick
 * one for its size and for the speed of its types. */
#include "plan/mix.h"

#include "formats/gguf/gguf.h"

/* What may be true of a tensor. Its place is among the layers, or for values among those that have
 * them. */
enum {
    FIRST_TWO = 1 << 0,
    FIRST_FOUR = 1 << 1,
    FIRST_SIXTEENTH = 1 << 2,
    FIRST_EIGHTH = 1 << 3,
    FAVOURED = 1 << 4,    /* in the first or last eighth, or every third between */
    SHARED_KEYS = 1 << 5, /* four heads or more to a key */
    SEVENTY_B = 1 << 6,
    EIGHT_EXPERTS = 1 << 7,
    FALCON = 1 << 8,
    FOUR_EXPERTS = 1 << 9, /* or more */
    MIDDLE = 1 << 10,      /* in neither the first eighth nor the last */
    RAGGED = 1 << 11,      /* its rows are no whole number of the base's blocks */
    UNWEIGHTED = 1 << 12,  /* the job has no importance */
};

/* The mixes below three bits have rules of their own. */
enum {
    TINY_MIXES = QD_IQ1 | QD_IQ2_X | QD_IQ2,
    IQ3_MIXES = QD_IQ3_XXS | QD_IQ3_XS | QD_IQ3_S | QD_IQ3_M,
    K_MIXES = QD_ALL_MIXES & ~(TINY_MIXES | IQ3_MIXES | QD_IQ4 | QD_Q1),
};

/* The first that applies counts. */
static const struct {
    qd_role role;
    unsigned mixes, when;
    const char *scheme;
} exceptions[] = {
    {QD_OUTPUT, QD_ALL_MIXES, FALCON, "q8_0"},
    {QD_OUTPUT, QD_ALL_MIXES & ~K_MIXES, RAGGED, "q8_0"},
    {QD_OUTPUT, TINY_MIXES | QD_IQ3_XXS, 0, "q5_k"},
    {QD_OUTPUT, QD_ALL_MIXES, 0, "q6_k"},
    {QD_EMBEDDING, QD_IQ1 | QD_IQ2_X, 0, "q2_k"},
    {QD_EMBEDDING, QD_IQ2 | QD_IQ3_XXS, 0, "iq3_s"},

    {QD_KEY, TINY_MIXES, EIGHT_EXPERTS, "q4_k"},
    {QD_VALUE, TINY_MIXES, SHARED_KEYS, "q4_k"},
    {QD_VALUE, TINY_MIXES, FOUR_EXPERTS, "q4_k"},
    {QD_VALUE, QD_IQ2, 0, "iq3_s"},
    {QD_VALUE, TINY_MIXES, 0, "q2_k"},
    {QD_ATTENTION_OUTPUT, TINY_MIXES, EIGHT_EXPERTS, "q5_k"},
    {QD_ATTENTION_OUTPUT, QD_IQ1, 0, "iq2_xxs"},
    {QD_ATTENTION_OUTPUT, QD_IQ2, 0, "iq3_s"},
    {QD_DOWN, QD_IQ2, FIRST_EIGHTH, "iq3_s"},
    {QD_DOWN, TINY_MIXES, FIRST_EIGHTH, "q2_k"},

    {QD_QUERY, QD_IQ3_XS, 0, "iq3_xxs"},
    {QD_QUERY, QD_IQ3_XXS, 0, "iq2_s"},
    {QD_KEY, QD_ALL_MIXES, EIGHT_EXPERTS, "q8_0"},
    {QD_KEY, QD_IQ3_XS, 0, "iq3_xxs"},
    {QD_KEY, QD_IQ3_XXS, 0, "iq2_s"},
    {QD_VALUE, QD_ALL_MIXES, EIGHT_EXPERTS, "q8_0"},
    {QD_VALUE, QD_Q4_M | QD_Q5_M, FAVOURED, "q6_k"},
    {QD_VALUE, (K_MIXES & ~(QD_Q6 | QD_Q2_S)) | QD_IQ3_M, SEVENTY_B, "q5_k"},
    {QD_VALUE, QD_Q2_S | IQ3_MIXES, SEVENTY_B | SHARED_KEYS, "q5_k"},
    {QD_VALUE, QD_Q2 | QD_Q2_S | IQ3_MIXES, SHARED_KEYS, "q4_k"},
    {QD_VALUE, QD_IQ4, SHARED_KEYS, "q5_k"},
    {QD_VALUE, QD_IQ3_XXS, UNWEIGHTED, "iq3_s"},
    {QD_VALUE, QD_IQ3_M, 0, "q4_k"},
    {QD_VALUE, QD_Q2, 0, "q3_k"},
    {QD_VALUE, QD_Q3_M, FIRST_TWO, "q5_k"},
    {QD_VALUE, QD_Q3_M, 0, "q4_k"},
    {QD_VALUE, QD_Q3_L, 0, "q5_k"},
    {QD_VALUE, QD_Q4_S, FIRST_FOUR, "q5_k"},
    {QD_ATTENTION_OUTPUT, QD_Q3_L, FALCON, "q4_k"},
    {QD_ATTENTION_OUTPUT, QD_ALL_MIXES, FALCON, NULL},
    {QD_ATTENTION_OUTPUT, QD_Q2 | QD_Q3_S | QD_Q3_M | QD_Q4_S | QD_Q4_M | IQ3_MIXES | QD_IQ4,
     EIGHT_EXPERTS, "q5_k"},
    {QD_ATTENTION_OUTPUT, QD_ALL_MIXES, EIGHT_EXPERTS, NULL},
    {QD_ATTENTION_OUTPUT, QD_Q2, 0, "q3_k"},
    {QD_ATTENTION_OUTPUT, QD_IQ3_XXS, 0, "iq3_s"},
    {QD_ATTENTION_OUTPUT, QD_Q3_M | QD_IQ3_M, 0, "q4_k"},
    {QD_ATTENTION_OUTPUT, QD_Q3_L, 0, "q5_k"},
    {QD_GATE, QD_IQ3_XS, MIDDLE, "iq3_xxs"},
    {QD_UP, QD_IQ3_XS, MIDDLE, "iq3_xxs"},
    {QD_DOWN, QD_Q2, 0, "q3_k"},
    {QD_DOWN, QD_Q2_S | QD_IQ3_M, FIRST_EIGHTH, "q4_k"},
    {QD_DOWN, QD_IQ3_M, FAVOURED | EIGHT_EXPERTS, "q4_k"},
    {QD_DOWN, QD_IQ3_XXS, FIRST_EIGHTH | UNWEIGHTED, "q4_k"},
    {QD_DOWN, QD_IQ3_XXS, UNWEIGHTED, "q3_k"},
    {QD_DOWN, QD_IQ4, FIRST_EIGHTH | UNWEIGHTED, "q5_k"},
    {QD_DOWN, QD_Q3_M, FIRST_SIXTEENTH, "q5_k"},
    {QD_DOWN, QD_Q3_M, FAVOURED, "q4_k"},
    {QD_DOWN, QD_Q3_M | QD_Q4_S, FALCON, NULL},
    {QD_DOWN, QD_Q3_M, 0, "q4_k"},
    {QD_DOWN, QD_Q3_L, FALCON, "q4_k"},
    {QD_DOWN, QD_Q3_L, 0, "q5_k"},
    {QD_DOWN, QD_Q4_S, FIRST_EIGHTH, "q5_k"},
    {QD_DOWN, QD_Q4_M, FIRST_SIXTEENTH, "q6_k"},
    {QD_DOWN, QD_Q4_M, FAVOURED | FALCON, "q5_k"},
    {QD_DOWN, QD_Q4_M | QD_Q5_M, FAVOURED, "q6_k"},
};

static unsigned facts_of(const qd_census *census, qd_usage usage) {
    uint64_t place = usage.role == QD_VALUE ? census->values_before[usage.layer] : usage.layer;
    uint64_t count =
        usage.role == QD_VALUE ? census->values_before[QD_CENSUS_LAYERS] : census->layers;
    const uint64_t *rows = census->rows;
    uint64_t sharing = rows[QD_KEY] ? rows[QD_QUERY] / rows[QD_KEY]
                       : rows[QD_FUSED_VALUE] > census->fused_cols
                           ? 2 * census->fused_cols / (rows[QD_FUSED_VALUE] - census->fused_cols)
                           : 1;
    const qd_pair *name = qd_gguf_architecture(census->model->checkpoint);
    uint64_t eighth = count / 8;
    bool favoured = place < eighth || place >= 7 * count / 8 || (place - eighth) % 3 == 2;
    bool seventy_b = census->layers == 80 &&
                     (qd_pair_is(name, "qwen2") || (qd_pair_is(name, "llama") && sharing > 1));
    return (place < 2 ? FIRST_TWO : 0u) | (place < 4 ? FIRST_FOUR : 0u) |
           (place < count / 16 ? FIRST_SIXTEENTH : 0u) | (place < eighth ? FIRST_EIGHTH : 0u) |
           (favoured ? FAVOURED : 0u) | (sharing >= 4 ? SHARED_KEYS : 0u) |
           (seventy_b ? SEVENTY_B : 0u) | (census->experts == 8 ? EIGHT_EXPERTS : 0u) |
           (qd_pair_is(name, "falcon") ? FALCON : 0u) | (census->experts >= 4 ? FOUR_EXPERTS : 0u) |
           (place >= eighth && place < 7 * count / 8 ? MIDDLE : 0u);
}

const qd_scheme *qd_mix_scheme(const qd_mix *mix, const qd_census *census, size_t index,
                               bool has_importance) {
    qd_usage usage = census->of[index];
    usage.role = usage.role == QD_FUSED_VALUE ? QD_VALUE : usage.role;
    const qd_scheme *base = qd_scheme_find(mix->base);
    unsigned facts =
        facts_of(census, usage) | (has_importance ? 0u : UNWEIGHTED) |
        (qd_census_tensor(census, index)->layout.cols % base->block_values ? RAGGED : 0u);
    for (size_t i = 0; i < QD_COUNT(exceptions); i++)
        if (exceptions[i].role == usage.role && exceptions[i].mixes & mix->bit &&
            !(exceptions[i].when & ~facts))
            return exceptions[i].scheme ? qd_scheme_find(exceptions[i].scheme) : base;
    return base;
}
