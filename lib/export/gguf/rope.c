/* The types of RoPE that GGUF holds as a tensor of what each frequency is divided by. */
#include "arch/gguf/keys.h"
#include "export/gguf/metadata.h"
#include "tensor/lazy.h"

#define NEVER_TURNS 1e30f

/* `listed` is NULL unless the config lists the divisors. */
static float divisor_of(const qd_rope *rope, const json_t *listed, size_t index, size_t count) {
    if (rope->type == QD_ROPE_LLAMA3)
        return qd_llama3_divisor(rope, index, count);
    if (rope->type == QD_ROPE_PROPORTIONAL)
        return index < (size_t)(rope->share * (double)count) ? (float)rope->factor : NEVER_TURNS;
    double value = json_number_value(json_array_get(listed, index));
    return json_array_size(listed) == count && fabs(value) <= FLT_MAX ? (float)value : 0;
}

static bool add_divisors(const qd_hparams *hp, const char *name, const json_t *listed,
                         qd_checkpoint *gguf, qd_error *error) {
    const uint64_t *s = hp->sizes;
    size_t count = (s[QD_GLOBAL_HEAD_WIDTH] ? s[QD_GLOBAL_HEAD_WIDTH] : s[QD_ROPE_WIDTH]) / 2;
    float *divisors = qd_allocate(count, sizeof *divisors, error);
    bool ok = divisors != NULL;
    for (size_t i = 0; ok && i < count; i++)
        ok = (divisors[i] = divisor_of(&hp->rope, listed, i, count)) > 0 ||
             hp->rope.type != QD_ROPE_LONG ||
             qd_fail(
                 error, QD_MALFORMED_FILE,
                 "config.json's `short_factor` and `long_factor` must each be %zu positive numbers",
                 count);
    qd_tensor tensor;
    ok = ok && qd_lazy_vector(&gguf->arena, divisors, count, &tensor, error) &&
         qd_checkpoint_add(gguf, name, &tensor, error);
    free(divisors);
    return ok;
}

bool qd_export_rope_divisors(const qd_hparams *hp, qd_checkpoint *gguf, qd_error *error) {
    if (hp->rope.type == QD_ROPE_LONG)
        return add_divisors(hp, GGUF_LONG_DIVISORS, hp->rope.long_divisors, gguf, error) &&
               add_divisors(hp, GGUF_SHORT_DIVISORS, hp->rope.short_divisors, gguf, error);
    return (hp->rope.type != QD_ROPE_LLAMA3 && hp->rope.type != QD_ROPE_PROPORTIONAL) ||
           add_divisors(hp, GGUF_ROPE_DIVISORS, NULL, gguf, error);
}
