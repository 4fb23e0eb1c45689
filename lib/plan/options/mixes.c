#include "plan/options/mixes.h"

#include <strings.h>

#include "formats/gguf/gguf.h"

const qd_mix qd_mixes[] = {
    {.name = "q2_k", .base = "q2_k", .file_type = 10, .bit = QD_Q2},
    {.name = "q2_k_s", .base = "q2_k", .file_type = 21, .bit = QD_Q2_S},
    {.name = "q3_k_s", .base = "q3_k", .file_type = 11, .bit = QD_Q3_S},
    {.name = "q3_k_m", .base = "q3_k", .file_type = 12, .bit = QD_Q3_M},
    {.name = "q3_k", .base = "q3_k", .file_type = 12, .bit = QD_Q3_M},
    {.name = "q3_k_l", .base = "q3_k", .file_type = 13, .bit = QD_Q3_L},
    {.name = "q4_k_s", .base = "q4_k", .file_type = 14, .bit = QD_Q4_S},
    {.name = "q4_k_m", .base = "q4_k", .file_type = 15, .bit = QD_Q4_M},
    {.name = "q4_k", .base = "q4_k", .file_type = 15, .bit = QD_Q4_M},
    {.name = "q5_k_s", .base = "q5_k", .file_type = 16, .bit = QD_Q5_S},
    {.name = "q5_k_m", .base = "q5_k", .file_type = 17, .bit = QD_Q5_M},
    {.name = "q5_k", .base = "q5_k", .file_type = 17, .bit = QD_Q5_M},
    {.name = "q6_k", .base = "q6_k", .file_type = 18, .bit = QD_Q6},
    {.name = "q1_0", .base = "q1_0", .file_type = 40, .bit = QD_Q1},
    {.name = "iq1_s", .base = "iq1_s", .file_type = 24, .bit = QD_IQ1},
    {.name = "iq1_m", .base = "iq1_m", .file_type = 31, .bit = QD_IQ1},
    {.name = "iq2_xxs", .base = "iq2_xxs", .file_type = 19, .bit = QD_IQ2_X},
    {.name = "iq2_xs", .base = "iq2_xs", .file_type = 20, .bit = QD_IQ2_X},
    {.name = "iq2_s", .base = "iq2_xs", .file_type = 28, .bit = QD_IQ2},
    {.name = "iq2_m", .base = "iq2_s", .file_type = 29, .bit = QD_IQ2},
    {.name = "iq3_xxs", .base = "iq3_xxs", .file_type = 23, .bit = QD_IQ3_XXS},
    {.name = "iq3_xs", .base = "iq3_s", .file_type = 22, .bit = QD_IQ3_XS},
    {.name = "iq3_s", .base = "iq3_s", .file_type = 26, .bit = QD_IQ3_S},
    {.name = "iq3_m", .base = "iq3_s", .file_type = 27, .bit = QD_IQ3_M},
    {.name = "iq4_xs_m", .base = "iq4_xs", .file_type = 30, .bit = QD_IQ4},
    {.name = "iq4_nl_m", .base = "iq4_nl", .file_type = 25, .bit = QD_IQ4},
    {.name = "auto", .base = "q4_k", .file_type = GGUF_NO_FILE_TYPE, .bit = 0},
    {0},
};

const qd_mix *qd_mix_find(const char *name) {
    for (const qd_mix *mix = qd_mixes; mix->name; mix++)
        if (!strcasecmp(name, mix->name))
            return mix;
    return NULL;
}
