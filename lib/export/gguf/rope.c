/* The types of RoPE that GGUF holds as a tensor of what each frequency is divided by. */
#include "arch/gguf/keys.h"
#include "export/gguf/metadata.h"
#include "tensor/lazy.h"

static bool add_divisors(const qd_hparams *hp, const char *name, const json_t *listed,
                         qd_checkpoint *gguf, qd_error *error) {
    const uint64_t *s = hp->sizes;
    size_t count = (s[QD_GLOBAL_HEAD_WIDTH] ? s[QD_GLOBAL_HEAD_WIDTH] : s[QD_ROPE_WIDTH]) / 2;
    float *divisors = qd_allocate(count, sizeof *divisors, error);
    bool ok = divisors != NULL;
    for (size_t i = 0; ok && i < count; i++)
        ok = qd_rope_divisor(&hp->rope, listed, i, count, &divisors[i], error);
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
