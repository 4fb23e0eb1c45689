#include "codecs/kernels.h"

void ISA(qd_spread_scales)(const qd_layout *layout, const qd_strip *strip) {
    assert(qd_has_grid(layout) && strip->spread);
    for (size_t at = 0; at < strip->count;) {
        qd_runs runs = qd_runs_at(layout, strip->first + at, strip->count - at);
        const float *scale = strip->scales + (runs.unit - strip->first_unit);
        float *spread = strip->spread + at;
        if (runs.length == 1)
            memcpy(spread, scale, runs.count * sizeof *scale);
        for (size_t start = 0; runs.length > 1 && start < runs.count; start += runs.length) {
            vf each = vf_set(*scale++);
            for (size_t i = start; i < QD_MIN(start + runs.length, runs.count); i += LANES)
                vf_store(spread + i, each);
        }
        at += runs.count;
    }
}
