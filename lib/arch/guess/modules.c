/* Guesses from the names that transformers gives. */
#include <fnmatch.h>

#include "arch/guess/guess.h"

#define WEIGHT ".weight"
#define LINEAR                                                                                     \
    "?(*.)@(*proj|*proj_with_mqa|dense*|*_dense|fc?([12]|1[12])|fc_in|fc_out|query|key|value|"     \
    "query_key_"                                                                                   \
    "value|"                                                                                       \
    "qkv|[qkvo]|*_lin|lin[12]|w[123qkvio]|W[io]|wi_[01]|?qkv|c_attn|c_fc)" WEIGHT
#define NEVER_QUANTIZED                                                                            \
    "@(*[eE]mbed*|?(*.)@(wte|wpe|shared|relative_attention_bias|*gate|router)" WEIGHT ")"
#define OUTPUT "?(*.)lm_head" WEIGHT

bool qd_matches(const char *glob, const char *name) {
    return name && !fnmatch(glob, name, FNM_EXTMATCH);
}

/* transformers cuts these matrices up or reorders their rows, and would do so to their scales and
 * shapes too. */
static bool is_rearranged(const char *name, const char *model_type) {
    static const struct {
        const char *types, *names;
    } rearranged[] = {
        {"@(nomic_bert|jina_embeddings_v3)", "*.Wqkv" WEIGHT},
        {"gte", "*.@(qkv_proj|up_gate_proj)" WEIGHT},
        {"kimi_k25", "*.wqkv" WEIGHT},
        {"lara_mini", "*.linear_attn.in_proj" WEIGHT},
        {"mistral_large4", "vision_*.attention.w[qk]" WEIGHT},
        {"@(radio|nemotron_h_omni)", "*.attn.qkv" WEIGHT},
        {"@(sarvam_moe|param2moe)", "*.query_key_value" WEIGHT},
    };
    for (size_t i = 0; i < QD_COUNT(rearranged); i++)
        if (qd_matches(rearranged[i].types, model_type))
            return qd_matches(rearranged[i].names, name);
    return false;
}

qd_module qd_guess_module(const char *hub_name, const char *model_type) {
    return qd_matches(NEVER_QUANTIZED, hub_name) ? QD_PLAIN_MODULE
           : qd_matches(OUTPUT, hub_name)        ? QD_OUTPUT_MODULE
           : is_rearranged(hub_name, model_type) ? QD_REARRANGED_MODULE
           : qd_matches(LINEAR, hub_name)        ? QD_LINEAR_MODULE
                                                 : QD_UNKNOWN_MODULE;
}
