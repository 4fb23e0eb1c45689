#include "plan/options/mixes.h"

#include <strings.h>

#include "formats/gguf/gguf.h"

const qd_mix qd_mixes[] = {
    {.name = "q2_k", .base = "q2_k", .file_type = 10, .bit = QD_Q2},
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
    {.name = "auto", .base = "q4_k", .file_type = GGUF_NO_FILE_TYPE, .bit = 0},
    {0},
};

const qd_mix *qd_mix_find(const char *name) {
    for (const qd_mix *mix = qd_mixes; mix->name; mix++)
        if (!strcasecmp(name, mix->name))
            return mix;
    return NULL;
}
