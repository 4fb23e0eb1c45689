/* The memory of a model, and questions about its messages. */
#include "formats/onnx/onnx.h"

/* Two bytes of a file can unpack to some hundred. This is room for half a million real nodes. */
enum { MAX_UNPACKED_BYTES = 512 << 20, BLOCK_BYTES = 64 << 10, ALIGNMENT = 8 };

void *qd_onnx_allocate(qd_onnx *onnx, size_t bytes) {
    if (onnx->fault.code)
        return NULL;
    if (bytes > MAX_UNPACKED_BYTES - onnx->used_bytes) {
        qd_fail(&onnx->fault, QD_TOO_LARGE, "its graph takes over %d MiB without its weights",
                MAX_UNPACKED_BYTES >> 20);
        return NULL;
    }
    bytes = qd_round_up(bytes, ALIGNMENT);
    onnx->used_bytes += bytes;
    bool is_large = bytes > BLOCK_BYTES / 8;
    if (is_large || !onnx->spare || bytes > onnx->spare_bytes) {
        uint8_t *block = qd_arena_own(&onnx->arena, calloc(1, is_large ? bytes : BLOCK_BYTES), free,
                                      &onnx->fault);
        if (is_large || !block)
            return block;
        onnx->spare = block;
        onnx->spare_bytes = BLOCK_BYTES;
    }
    onnx->spare += bytes;
    onnx->spare_bytes -= bytes;
    return onnx->spare - bytes;
}

bool qd_onnx_each(void *root, const ProtobufCMessageDescriptor *type, qd_onnx_visitor *visit,
                  void *context) {
    const ProtobufCMessageDescriptor *own = ((ProtobufCMessage *)root)->descriptor;
    if (own == type && !visit(context, root))
        return false;
    for (const ProtobufCFieldDescriptor *f = own->fields; f < own->fields + own->n_fields; f++) {
        if (f->type != PROTOBUF_C_TYPE_MESSAGE)
            continue;
        void *member = *(void **)((char *)root + f->offset);
        bool repeats = f->label == PROTOBUF_C_LABEL_REPEATED;
        size_t count = repeats ? *(size_t *)((char *)root + f->quantifier_offset) : member != NULL;
        for (size_t i = 0; i < count; i++)
            if (!qd_onnx_each(repeats ? ((void **)member)[i] : member, type, visit, context))
                return false;
    }
    return true;
}

static bool is_own_domain(const char *domain) {
    return !domain || !*domain || !strcmp(domain, "ai.onnx");
}

bool qd_onnx_is(const Qd__Node *node, const char *op_type) {
    return node->op_type && !strcmp(node->op_type, op_type) && is_own_domain(node->domain);
}

int64_t qd_onnx_opset(const Qd__Model *model) {
    for (size_t i = 0; i < model->n_opset_import; i++)
        if (is_own_domain(model->opset_import[i]->domain))
            return model->opset_import[i]->version;
    return 0;
}

const Qd__Attribute *qd_onnx_attribute(const Qd__Node *node, const char *name) {
    for (size_t i = 0; i < node->n_attribute; i++)
        if (node->attribute[i]->name && !strcmp(node->attribute[i]->name, name))
            return node->attribute[i];
    return NULL;
}

Qd__Tensor *qd_onnx_constant(const Qd__Node *node) {
    const Qd__Attribute *value = qd_onnx_attribute(node, "value");
    return value && qd_onnx_is(node, "Constant") && node->n_output == 1 ? value->t : NULL;
}

int32_t qd_onnx_type(qd_dtype dtype) {
    static const int32_t numbers[QD_DTYPE_COUNT] = {
        [QD_F32] = 1,      [QD_U8] = 2,      [QD_I8] = 3,   [QD_U16] = 4,   [QD_I16] = 5,
        [QD_I32] = 6,      [QD_I64] = 7,     [QD_BOOL] = 9, [QD_F16] = 10,  [QD_F64] = 11,
        [QD_U32] = 12,     [QD_U64] = 13,    [QD_C64] = 14, [QD_BF16] = 16, [QD_F8_E4M3] = 17,
        [QD_F8_E5M2] = 19, [QD_F8_E8M0] = 24};
    return numbers[dtype];
}
