/* The tensors under their GGUF names, as views of the folder's files. */
#include <fnmatch.h>

#include "codecs/strip.h"
#include "convert/model.h"

enum { SHAPE_TEXT = 96 };

typedef struct role {
    const char *name, *gguf_name;
    qd_size rows, cols; /* no `cols` for a vector */
    unsigned part;      /* 0 if every model has it */
    bool rotates;       /* its rows meet RoPE */
} role;

static const role outer_roles[] = {
    {"model.embed_tokens.weight", "token_embd.weight", QD_TOKENS, .cols = QD_WIDTH},
    {"model.norm.weight", "output_norm.weight", .rows = QD_WIDTH},
    {"lm_head.weight", "output.weight", QD_TOKENS, QD_WIDTH, .part = QD_OWN_HEAD},
    {0},
};

static const role layer_roles[] = {
    {"input_layernorm.weight", "attn_norm.weight", .rows = QD_WIDTH},
    {"self_attn.q_proj.weight", "attn_q.weight", QD_Q_WIDTH, QD_WIDTH, .rotates = true},
    {"self_attn.k_proj.weight", "attn_k.weight", QD_KV_WIDTH, QD_WIDTH, .rotates = true},
    {"self_attn.v_proj.weight", "attn_v.weight", QD_KV_WIDTH, .cols = QD_WIDTH},
    {"self_attn.o_proj.weight", "attn_output.weight", QD_WIDTH, .cols = QD_Q_WIDTH},
    {"self_attn.q_proj.bias", "attn_q.bias", QD_Q_WIDTH, .part = QD_QKV_BIASES, .rotates = true},
    {"self_attn.k_proj.bias", "attn_k.bias", QD_KV_WIDTH, .part = QD_QKV_BIASES, .rotates = true},
    {"self_attn.v_proj.bias", "attn_v.bias", QD_KV_WIDTH, .part = QD_QKV_BIASES},
    {"self_attn.o_proj.bias", "attn_output.bias", QD_WIDTH, .part = QD_OUTPUT_BIAS},
    {"self_attn.q_norm.weight", "attn_q_norm.weight", QD_HEAD_WIDTH, .part = QD_HEAD_NORMS},
    {"self_attn.k_norm.weight", "attn_k_norm.weight", QD_HEAD_WIDTH, .part = QD_HEAD_NORMS},
    {"post_attention_layernorm.weight", "ffn_norm.weight", .rows = QD_WIDTH},
    {"mlp.gate_proj.weight", "ffn_gate.weight", QD_MLP_WIDTH, .cols = QD_WIDTH},
    {"mlp.up_proj.weight", "ffn_up.weight", QD_MLP_WIDTH, .cols = QD_WIDTH},
    {"mlp.down_proj.weight", "ffn_down.weight", QD_WIDTH, .cols = QD_MLP_WIDTH},
    {"mlp.gate_proj.bias", "ffn_gate.bias", QD_MLP_WIDTH, .part = QD_MLP_BIASES},
    {"mlp.up_proj.bias", "ffn_up.bias", QD_MLP_WIDTH, .part = QD_MLP_BIASES},
    {"mlp.down_proj.bias", "ffn_down.bias", QD_WIDTH, .part = QD_MLP_BIASES},
    {0},
};

/* A source of the f32 values of the 16-bit tensor that is its context. */
static bool read_widened(const qd_source *self, uint64_t offset, void *buffer, size_t bytes,
                         qd_error *error) {
    enum { PIECE = 1024 };
    const qd_tensor *tensor = self->context;
    qd_view view = qd_tensor_view(tensor);
    uint8_t stored[PIECE * sizeof(uint16_t)];
    float values[PIECE];
    for (size_t done = 0; done < bytes; done += sizeof values) {
        size_t count = QD_MIN(PIECE, (bytes - done) / sizeof(float));
        const uint8_t *data =
            qd_view_read(&view, (offset + done) / sizeof(float), count, stored, error);
        if (!data)
            return false;
        qd_values[QD_SCALAR]->widen(tensor->layout.code_dtype, data, count, values);
        memcpy((uint8_t *)buffer + done, values, count * sizeof(float));
    }
    return true;
}

/* llama.cpp takes norms and biases only as f32. */
static bool widen(qd_model *m, qd_tensor *given, qd_tensor *tensor, qd_error *error) {
    qd_source wide = {given->layout.numel * sizeof(float), .read = read_widened, .context = given};
    const qd_source *source = qd_checkpoint_copy(m->converted, &wide, sizeof wide, error);
    *tensor = qd_plain_tensor(&given->layout.shape, QD_F32, source, 0);
    return source != NULL;
}

/* transformers turns row i of a head with row i + half, and llama.cpp's Llama wants the two side by
 * side. So [heads, 2, half, cols] is read as [heads, half, 2, cols]. */
static bool pair_rows(const qd_model *m, qd_tensor *tensor, qd_strides *strides, qd_error *error) {
    const qd_shape *shape = &tensor->layout.shape;
    const qd_strides *given = tensor->strides;
    if (given && !qd_shape_equal(&given->shape, shape))
        return qd_fail(error, QD_UNSUPPORTED_MODEL, "its rows are not evenly spaced in its file");
    uint64_t width = m->sizes[QD_HEAD_WIDTH], cols = qd_shape_product(shape, 1, shape->rank);
    uint64_t row_step = given ? given->steps[0] : cols;
    *strides = (qd_strides){{4, {shape->dims[0] / width, width / 2, 2, cols}},
                            {width * row_step, row_step, width / 2 * row_step,
                             given ? given->steps[shape->rank - 1] : 1}};
    tensor->strides = strides;
    return true;
}

static const char *shape_text(const qd_shape *shape, char text[SHAPE_TEXT]) {
    json_t *list = qd_shape_json(shape);
    memset(text, 0, SHAPE_TEXT);
    json_dumpb(list, text, SHAPE_TEXT - 1, 0);
    json_decref(list);
    return text;
}

static bool check(const qd_model *m, const role *r, const qd_layout *layout, qd_error *error) {
    qd_shape shape = {r->cols ? 2 : 1, {m->sizes[r->rows], m->sizes[r->cols]}};
    qd_dtype dtype = layout->code_dtype;
    if (qd_is_quantized(layout) || (dtype != QD_F32 && dtype != QD_F16 && dtype != QD_BF16))
        return qd_fail(error, QD_UNSUPPORTED_MODEL, "it is %s, not f32, f16 or bf16",
                       qd_is_quantized(layout) ? layout->recipe.scheme->name
                                               : qd_dtypes[dtype].name);
    if (qd_shape_equal(&layout->shape, &shape))
        return true;
    char found[SHAPE_TEXT], wanted[SHAPE_TEXT];
    return qd_fail(error, QD_DIMENSION_MISMATCH, "its shape is %s, but config.json makes it %s",
                   shape_text(&layout->shape, found), shape_text(&shape, wanted));
}

static bool add(qd_model *m, const role *r, qd_tensor *given, const char *name, qd_error *error) {
    qd_tensor tensor = *given;
    tensor.source_name = given->name;
    qd_strides strides;
    return check(m, r, &given->layout, error) &&
           (r->cols || given->layout.code_dtype == QD_F32 || widen(m, given, &tensor, error)) &&
           (!r->rotates || !m->architecture->is_llama || pair_rows(m, &tensor, &strides, error)) &&
           qd_checkpoint_add(m->converted, name, &tensor, error);
}

static bool add_roles(qd_model *m, const role *r, const char *prefix, const char *gguf_prefix,
                      bool *used, qd_error *error) {
    for (; r->name; r++) {
        char name[96], gguf_name[GGUF_MAX_NAME + 1];
        snprintf(name, sizeof name, "%s%s", prefix, r->name);
        snprintf(gguf_name, sizeof gguf_name, "%s%s", gguf_prefix, r->gguf_name);
        size_t index;
        bool found = qd_checkpoint_find(m->folder, name, &index);
        /* A tied head that was saved all the same is kept. */
        if (r->part & ~m->parts && !(found && r->part == QD_OWN_HEAD))
            continue;
        if (!found)
            return qd_fail(error, QD_MALFORMED_FILE,
                           "config.json calls for a tensor '%s', which is missing", name);
        used[index] = true;
        if (!add(m, r, qd_tensor_at(m->folder, index), gguf_name, error))
            return qd_blame(error, "tensor", name);
    }
    return true;
}

bool qd_convert_tensors(qd_model *m, qd_error *error) {
    bool *used = qd_allocate(m->folder->tensors.count, sizeof *used, error);
    bool ok = used && add_roles(m, outer_roles, "", "", used, error);
    for (uint64_t layer = 0; ok && layer < m->sizes[QD_LAYERS]; layer++) {
        char prefix[40], gguf_prefix[32];
        snprintf(prefix, sizeof prefix, "model.layers.%" PRIu64 ".", layer);
        snprintf(gguf_prefix, sizeof gguf_prefix, "blk.%" PRIu64 ".", layer);
        ok = add_roles(m, layer_roles, prefix, gguf_prefix, used, error);
    }
    for (size_t i = 0; ok && i < m->folder->tensors.count; i++) {
        const char *name = qd_tensor_at(m->folder, i)->name;
        ok = used[i] || !fnmatch("*.rotary_emb.inv_freq", name, 0) ||
             qd_fail(error, QD_UNSUPPORTED_MODEL,
                     "tensor '%.200s' has no place in llama.cpp's %s with this config.json", name,
                     m->architecture->name);
    }
    free(used);
    return ok;
}
