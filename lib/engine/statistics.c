#include "engine/statistics.h"

bool qd_start_squares(qd_statistics *s, qd_subject of, size_t matrices, size_t channels,
                      qd_error *error) {
    free(s->squares);
    s->of = of;
    s->matrices = matrices;
    s->channels = channels;
    return (s->squares = qd_allocate(matrices * channels, sizeof *s->squares, error)) != NULL;
}

bool qd_copy_squares(qd_statistics *to, const qd_statistics *from, qd_error *error) {
    assert(!to->routed);
    if (!qd_start_squares(to, from->of, from->matrices, from->channels, error) ||
        (from->routed && !(to->routed = qd_allocate(from->matrices, sizeof *to->routed, error))))
        return false;
    memcpy(to->squares, from->squares, from->matrices * from->channels * sizeof *to->squares);
    if (from->routed)
        memcpy(to->routed, from->routed, from->matrices * sizeof *to->routed);
    to->tokens = from->tokens;
    return true;
}

bool qd_start_peaks(qd_statistics *s, size_t channels, qd_error *error) {
    assert(!s->peaks);
    s->channels = channels;
    return (s->peaks = qd_allocate(channels, sizeof *s->peaks, error)) != NULL;
}

float qd_input_peak(const qd_statistics *s) {
    float peak = 0;
    for (size_t i = 0; s->peaks && i < s->channels; i++)
        peak = fmaxf(peak, s->peaks[i]);
    return peak;
}

void qd_statistics_free(qd_statistics *s) {
    free(s->routed);
    free(s->squares);
    free(s->peaks);
}
