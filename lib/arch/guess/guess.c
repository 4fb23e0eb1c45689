#include "arch/guess/guess.h"

#include <fnmatch.h>
#include <stdio.h>

#define DIGITS "0123456789"

/* The first that matches counts. */
static const struct {
    qd_role role;
    const char *glob;
} names[] = {
    {QD_OUTPUT, "@(output|lm_head|*.lm_head|embed_out).weight"},
    {QD_EMBEDDING,
     "?(*.)@(token_embd|per_layer_token_embd|embed_tokens|embed_in|wte|word_embeddings).weight"},
    {QD_QUERY, "*.@(attn_q|q_proj).weight"},
    {QD_KEY, "*.@(attn_k|k_proj).weight"},
    {QD_VALUE, "*.@(attn_v|v_proj).weight"},
    {QD_FUSED_VALUE, "*.@(attn_qkv|attn_kv_b|qkv_proj|query_key_value|c_attn).weight"},
    {QD_ATTENTION_OUTPUT, "*.@(attn_output|o_proj|attn.c_proj|attention.dense).weight"},
    {QD_GATE, "*.@(ffn_gate|ffn_gate_exps|ffn_gate_shexp|gate_proj).weight"},
    {QD_UP, "*.@(ffn_up*|ffn_gate_up*|*up_proj|c_fc|dense_h_to_4h).weight"},
    {QD_DOWN, "*.@(ffn_down*|down_proj|mlp.c_proj|dense_4h_to_h).weight"},
};

/* The first part between dots that is a number, as in gpt2.h.7; or else the first number at all, as
 * in layer_7. */
static uint64_t layer_of(const char *name) {
    for (const char *part = name; *part; part += strcspn(part, "."), part += *part == '.') {
        size_t digits = strspn(part, DIGITS);
        if (digits > 0 && part[digits] == '.')
            return strtoull(part, NULL, 10);
    }
    return strtoull(name + strcspn(name, DIGITS), NULL, 10);
}

qd_usage qd_guess_usage(const char *name) {
    qd_usage usage = {.role = QD_OTHER_ROLE, .layer = layer_of(name)};
    for (size_t i = 0; i < QD_COUNT(names) && usage.role == QD_OTHER_ROLE; i++)
        if (!fnmatch(names[i].glob, name, FNM_EXTMATCH))
            usage.role = names[i].role;
    return usage;
}

/* The matrices that llama.cpp does not multiply by, or that are too small and sensitive to
 * quantize. llama-quantize leaves the same ones alone. */
bool qd_guess_stays_float(const char *gguf_name) {
    static const char *const globs[] = {"*_norm.weight*",
                                        "*ffn_gate_inp.weight*",
                                        "*altup*",
                                        "*laurel*",
                                        "*per_layer_model_proj*",
                                        "position_embd.weight",
                                        "token_types.weight",
                                        "cls.output.weight",
                                        "*ssm_conv1d*",
                                        "*shortconv.conv.weight*",
                                        "*time_mix_first.weight*",
                                        "*time_mix_[wva][012].weight*",
                                        "*time_mix_g[12].weight*",
                                        "*time_mix_decay_w[12].weight*",
                                        "*time_mix_lerp_fused.weight*",
                                        "*attn_rel_b.weight*",
                                        "*.position_embd*",
                                        "*sam.pos_embd*",
                                        "*sam.neck.*",
                                        "*sam.net_*",
                                        "*.rel_pos*",
                                        "*.patch_embd*",
                                        "*.patch_merger*"};
    for (size_t i = 0; i < QD_COUNT(globs); i++)
        if (!fnmatch(globs[i], gguf_name, 0))
            return true;
    return fnmatch("*weight", gguf_name, 0) != 0;
}

/* Only GGUF's names tell a layer's norms apart for sure. */
const qd_tensor *qd_guess_norm(const qd_checkpoint *checkpoint, qd_usage usage, bool is_bias) {
    static const struct {
        qd_role first, last;
        const char *name;
    } norms[] = {{QD_OUTPUT, QD_OUTPUT, "output_norm"},      {QD_OUTPUT, QD_OUTPUT, "model.norm"},
                 {QD_OUTPUT, QD_OUTPUT, "transformer.ln_f"}, {QD_OUTPUT, QD_OUTPUT, "ln_f"},
                 {QD_QUERY, QD_FUSED_VALUE, "attn_norm"},    {QD_GATE, QD_UP, "ffn_norm"}};
    char layer[32] = "", name[64];
    if (qd_is_layer_matrix(usage.role))
        snprintf(layer, sizeof layer, "blk.%" PRIu64 ".", usage.layer);
    for (size_t i = 0; i < QD_COUNT(norms); i++) {
        snprintf(name, sizeof name, "%s%s.%s", layer, norms[i].name, is_bias ? "bias" : "weight");
        const qd_tensor *norm = qd_tensor_named(checkpoint, name);
        if (norm && usage.role >= norms[i].first && usage.role <= norms[i].last)
            return norm;
    }
    return NULL;
}
