#include "base/metrics.h"

struct metrics metrics;

/* In microseconds: from a small tensor to a large model. */
static const moment bounds[BUCKETS - 1] = {
    250, 1000, 5000, 25000, 100000, 500000, 2500000, 10000000, 60000000, 300000000, 1800000000};

void histogram_add(histogram *self, moment duration) {
    size_t i = 0;
    while (i < COUNT(bounds) && duration > bounds[i])
        i++;
    self->counts[i]++;
    self->total += (uint64_t)MAX(duration, 0);
}

void histogram_print(const histogram *self, const char *name, const char *labels, FILE *out) {
    uint64_t count = 0;
    for (size_t i = 0; i < BUCKETS; i++) {
        char bound[16] = "+Inf";
        if (i < COUNT(bounds))
            snprintf(bound, sizeof bound, "%g", (double)bounds[i] / SECOND);
        count += self->counts[i];
        fprintf(out, "%s_bucket{%s%sle=\"%s\"} %" PRIu64 "\n", name, labels, *labels ? "," : "",
                bound, count);
    }
    fprintf(out, "%s_sum{%s} %.6f\n%s_count{%s} %" PRIu64 "\n", name, labels,
            (double)self->total / SECOND, name, labels, count);
}
