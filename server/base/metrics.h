/* Counts that any thread may add to, and Prometheus's text for them. */
#ifndef BASE_METRICS_H
#define BASE_METRICS_H

#include <stdatomic.h>

#include "base/common.h"

typedef _Atomic uint64_t counter;

enum { BUCKETS = 12 };
/* Of durations. All zero is empty. */
typedef struct histogram {
    counter counts[BUCKETS], total;
} histogram;

void histogram_add(histogram *self, moment duration);
/* `labels` may be empty. */
void histogram_print(const histogram *self, const char *name, const char *labels, FILE *out);

extern struct metrics {
    counter jobs[3]; /* succeeded, failed, cancelled */
    counter input_bytes, output_bytes;
    histogram queued, running;
    counter webhooks[3]; /* delivered, retried, abandoned */
    counter slow_clients, dropped_lines;
} metrics;

#endif
