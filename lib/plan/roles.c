#include "plan/roles.h"

#include <fnmatch.h>
#include <stdio.h>

#include "engine/tile.h"
#include "formats/gguf/gguf.h"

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

static bool matches(const char *glob, const qd_tensor *tensor) {
    return !fnmatch(glob, tensor->name, FNM_EXTMATCH);
}

static qd_part_played part_of(const qd_tensor *tensor) {
    const char *number = tensor->name + strcspn(tensor->name, "0123456789");
    qd_part_played part = {QD_OTHER_ROLE, QD_MIN(strtoull(number, NULL, 10), QD_MAX_LAYERS - 1)};
    for (size_t i = 0; i < QD_COUNT(names) && !part.role; i++)
        part.role = matches(names[i].glob, tensor) ? names[i].role : QD_OTHER_ROLE;
    return part;
}

static void note(qd_roles *roles, size_t index) {
    const qd_tensor *tensor = qd_tensor_at(roles->checkpoint, index);
    if (tensor->layout.shape.rank < 2)
        return;
    qd_part_played part = roles->of[index] = part_of(tensor);
    roles->counts[part.role]++;
    roles->rows[part.role] = tensor->layout.rows;
    if (part.role >= QD_QUERY)
        roles->layers = QD_MAX(roles->layers, part.layer + 1);
    if (part.role == QD_VALUE || part.role == QD_FUSED_VALUE)
        roles->values_before[part.layer + 1] = 1;
    if (part.role == QD_FUSED_VALUE)
        roles->width = tensor->layout.cols;
    if (part.role == QD_DOWN && tensor->layout.shape.rank == 3)
        roles->experts = tensor->layout.shape.dims[0];
}

bool qd_roles_init(qd_roles *roles, const qd_checkpoint *checkpoint, qd_error *error) {
    size_t count = checkpoint->tensors.count;
    *roles = (qd_roles){checkpoint, .of = qd_allocate(count, sizeof *roles->of, error)};
    if (!roles->of)
        return false;
    const qd_pair *architecture = qd_gguf_architecture(checkpoint);
    roles->is_llama = qd_pair_is(architecture, "llama");
    roles->is_qwen2 = qd_pair_is(architecture, "qwen2");
    roles->is_falcon = qd_pair_is(architecture, "falcon");
    for (size_t i = 0; i < count; i++)
        note(roles, i);
    for (size_t layer = 0; layer < QD_MAX_LAYERS; layer++)
        roles->values_before[layer + 1] += roles->values_before[layer];
    for (size_t i = 0; !roles->counts[QD_OUTPUT] && i < count; i++)
        if (roles->of[i].role == QD_EMBEDDING)
            roles->of[i].role = QD_OUTPUT;
    return true;
}

/* The weight or the bias of the norm before a tensor, or NULL. Only GGUF's names tell a layer's
 * norms apart for sure. */
static const qd_tensor *norm_before(const qd_roles *roles, size_t index, const char *leaf) {
    static const struct {
        qd_role first, last;
        bool in_layer;
        const char *name;
    } norms[] = {{QD_OUTPUT, QD_OUTPUT, false, "output_norm"},
                 {QD_OUTPUT, QD_OUTPUT, false, "model.norm"},
                 {QD_OUTPUT, QD_OUTPUT, false, "transformer.ln_f"},
                 {QD_OUTPUT, QD_OUTPUT, false, "ln_f"},
                 {QD_QUERY, QD_FUSED_VALUE, true, "attn_norm"},
                 {QD_GATE, QD_UP, true, "ffn_norm"}};
    qd_part_played part = roles->of[index];
    uint64_t cols = qd_tensor_at(roles->checkpoint, index)->layout.cols;
    char layer[32], name[64];
    snprintf(layer, sizeof layer, "blk.%" PRIu64 ".", part.layer);
    for (size_t i = 0; i < QD_COUNT(norms); i++) {
        snprintf(name, sizeof name, "%s%s.%s", norms[i].in_layer ? layer : "", norms[i].name, leaf);
        if (part.role < norms[i].first || part.role > norms[i].last)
            continue;
        const qd_tensor *norm = qd_tensor_named(roles->checkpoint, name);
        if (norm && norm->layout.numel == cols && cols <= QD_TILE_VALUES &&
            !qd_is_quantized(&norm->layout) && qd_dtypes[norm->layout.code_dtype].kind == QD_FLOAT)
            return norm;
    }
    return NULL;
}

bool qd_input_squares(const qd_roles *roles, size_t index, float **squares, qd_error *error) {
    const qd_tensor *vectors[] = {norm_before(roles, index, "weight"),
                                  norm_before(roles, index, "bias")};
    *squares = NULL;
    if (!vectors[0])
        return true;
    uint64_t cols = vectors[0]->layout.numel;
    float *values = qd_allocate(cols + QD_SLACK, sizeof *values, error);
    bool ok = values && (*squares = qd_allocate(cols, sizeof **squares, error));
    for (size_t i = 0; ok && i < QD_COUNT(vectors) && vectors[i]; i++) {
        ok = qd_read_finite(vectors[i], 0, cols, values, error);
        for (size_t col = 0; ok && col < cols; col++)
            (*squares)[col] += fminf(values[col] * values[col], FLT_MAX / 2);
    }
    free(values);
    return ok;
}
