#include "arch/description.h"

#define ARCHITECTURES(ROW)                                                                         \
    ROW(qd_llama)                                                                                  \
    ROW(qd_mistral)                                                                                \
    ROW(qd_qwen2)                                                                                  \
    ROW(qd_qwen3)                                                                                  \
    ROW(qd_granite)                                                                                \
    ROW(qd_qwen3_moe)                                                                              \
    ROW(qd_mixtral)                                                                                \
    ROW(qd_granite_moe)                                                                            \
    ROW(qd_granite4_moe)                                                                           \
    ROW(qd_granite4_hybrid)                                                                        \
    ROW(qd_granite4)                                                                               \
    ROW(qd_gemma2)                                                                                 \
    ROW(qd_gemma3)                                                                                 \
    ROW(qd_smollm3)                                                                                \
    ROW(qd_olmo2)                                                                                  \
    ROW(qd_phi3)                                                                                   \
    ROW(qd_qwen3_next)                                                                             \
    ROW(qd_qwen3_5)                                                                                \
    ROW(qd_qwen3_5_moe)                                                                            \
    ROW(qd_gemma4_moe)                                                                             \
    ROW(qd_gemma4)                                                                                 \
    ROW(qd_gpt_oss)                                                                                \
    ROW(qd_ministral)                                                                              \
    ROW(qd_ministral3)                                                                             \
    ROW(qd_glm4)                                                                                   \
    ROW(qd_glm4_moe)                                                                               \
    ROW(qd_deepseek_v3)                                                                            \
    ROW(qd_glm4_moe_lite)                                                                          \
    ROW(qd_gpt2)                                                                                   \
    ROW(qd_gpt_neox)                                                                               \
    ROW(qd_bert)                                                                                   \
    ROW(qd_roberta)                                                                                \
    ROW(qd_xlm_roberta)                                                                            \
    /* A row names the qd_arch of a file in models/. */

#define DECLARE(name) extern const qd_arch name;
#define LIST(name) &(name),

ARCHITECTURES(DECLARE)

const qd_arch *const qd_architectures[] = {ARCHITECTURES(LIST) NULL};
