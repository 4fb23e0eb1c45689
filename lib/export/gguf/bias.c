#include "export/gguf/bias.h"

#include <assert.h>

#include "core/warnings.h"
#include "tensor/lazy.h"

static const qd_tensor *output_bias(const qd_model *model, uint64_t layer) {
    return qd_spec_tensor(model, qd_spec_for(model->arch, QD_ATTENTION_OUTPUT, true), layer);
}

static bool any_nonzero(const qd_model *model, const qd_hparams *hp, bool *found, qd_error *error) {
    float *values = qd_allocate(hp->sizes[QD_WIDTH], sizeof *values, error);
    bool ok = values != NULL;
    *found = false;
    for (uint64_t layer = 0; ok && !*found && layer < hp->sizes[QD_LAYERS]; layer++) {
        ok = qd_read_floats(output_bias(model, layer), 0, hp->sizes[QD_WIDTH], values, error);
        for (size_t i = 0; ok && i < hp->sizes[QD_WIDTH]; i++)
            *found |= values[i] != 0;
    }
    free(values);
    return ok;
}

bool qd_plan_bias_heads(const qd_model *model, qd_hparams *hp, qd_list *warnings, qd_error *error) {
    if (!model->arch->gguf.lacks_output_bias || !(hp->features & QD_ATTENTION_OUTPUT_BIAS))
        return true;
    assert(hp->features & QD_QKV_BIASES && !model->arch->gguf.derives_head_width);
    hp->features &= ~(unsigned)QD_ATTENTION_OUTPUT_BIAS;
    bool needed;
    if (!any_nonzero(model, hp, &needed, error))
        return false;
    if (!needed)
        return true;
    uint64_t *sizes = hp->sizes, added = sizes[QD_HEADS] / sizes[QD_KV_HEADS];
    sizes[QD_HEADS] += added;
    sizes[QD_KV_HEADS] += 1;
    qd_derive_sizes(sizes);
    return qd_warn(
        warnings, QD_ASSUMPTION, NULL, error,
        "llama.cpp's %s has no o_proj bias, so each layer gets one more KV head and %" PRIu64
        " more query heads to add it; the outputs stay the same",
        model->arch->gguf.name, added);
}

bool qd_add_bias_heads(const qd_model *model, const qd_hparams *hp, const qd_tensor_spec *spec,
                       uint64_t layer, qd_arena *arena, qd_tensor *tensor, qd_error *error) {
    qd_shape shape = qd_spec_shape(hp, spec, layer);
    if (spec->role == QD_ATTENTION_OUTPUT)
        return qd_lazy_join(arena, tensor, output_bias(model, layer), 1, error) &&
               qd_lazy_pad(arena, tensor, 1, shape.dims[1], error);
    qd_tensor one;
    if (spec->role == QD_VALUE && spec->is_bias &&
        !(qd_lazy_vector(arena, &(float){1}, 1, &one, error) &&
          qd_lazy_join(arena, tensor, &one, 0, error)))
        return false;
    return qd_lazy_pad(arena, tensor, 0, shape.dims[0], error);
}
