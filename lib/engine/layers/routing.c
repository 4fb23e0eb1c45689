/* From each token's experts to each expert's tokens. Then one expert at a time is loaded, and takes
 * its tokens from the scratch file, so memory does not grow with the number of experts. */
#include "engine/layers/sweep.h"

bool qd_route(const qd_sweep *s, const qd_stream *stream, const qd_block *block,
              qd_routing *routing, qd_error *error) {
    size_t tokens = s->sequences.tokens, routed = block->experts.routed, count = tokens * routed;
    *routing = (qd_routing){0};
    if (!block->experts.choices) {
        routing->starts[1] = tokens;
        return true;
    }
    float *choices = qd_allocate(2 * count, sizeof *choices, error);
    bool ok = choices && (routing->tokens = qd_allocate(count, sizeof *routing->tokens, error)) &&
              qd_source_read(&s->pass->source,
                             s->pass->scratch + qd_place_of(s, stream, block->experts.choices),
                             choices, qd_float_bytes(2, count), error);
    /* Each start is first the expert's end, and moves down as its tokens are filled in. */
    for (size_t i = 0; ok && i < count; i++)
        routing->starts[(size_t)choices[(i / routed + 1) * routed + i]]++;
    for (size_t expert = 0; expert < QD_MAX_EXPERTS; expert++)
        routing->starts[expert + 1] += routing->starts[expert];
    for (size_t i = count; ok && i-- > 0;) {
        const float *share = &choices[i / routed * routed + i];
        routing->tokens[--routing->starts[(size_t)share[routed]]] =
            (qd_routed_token){(uint32_t)(i / routed), (uint32_t)(i % routed), *share};
    }
    free(choices);
    return ok;
}

qd_batch qd_batch_of(const qd_sweep *s, const qd_routing *routing, size_t expert, size_t first) {
    return (qd_batch){expert, first, QD_MIN(qd_tokens_of(routing, expert) - first, s->batch_tokens),
                      routing->tokens ? routing->tokens + routing->starts[expert] + first : NULL};
}
