#include "calibrate/distribution.h"

enum { POSITIVE, NEGATIVE };

static double bin_edge(const qd_distribution *d, int side, size_t bin) {
    if (bin == 0)
        return 0;
    float edge = qd_bits_float(((uint32_t)d->base + (uint32_t)bin) << (23 - d->precision));
    return QD_MIN(edge, d->extreme[side]);
}

static qd_mass add_even(qd_mass mass, double count, double from, double to) {
    return (qd_mass){mass.count + count, mass.sum + count * (from + to) / 2,
                     mass.squares + count * (from * from + from * to + to * to) * (1.0 / 3)};
}

static const qd_mass *running_sums(const qd_distribution *d, int side) {
    return d->below + (size_t)side * (d->side_bins + 1);
}

qd_distribution qd_distribution_of(const qd_observer *observer, size_t unit, void *memory) {
    assert(observer->precision != QD_NO_HISTOGRAM && unit < observer->units);
    qd_distribution d = {
        .precision = observer->precision,
        .base = qd_histogram_base(observer, unit),
        .side_bins = qd_side_bins(observer->precision),
        .extreme = {QD_MAX(observer->max[unit], 0), QD_MAX(-observer->min[unit], 0)},
        .below = memory};
    const uint64_t *counts = observer->bins + 2 * unit * d.side_bins;
    qd_mass *below = memory;
    for (int side = POSITIVE; side <= NEGATIVE; side++) {
        qd_mass mass = {0};
        for (size_t bin = 0; bin < d.side_bins; bin++, counts++) {
            *below++ = mass;
            if (*counts)
                mass = add_even(mass, (double)*counts, bin_edge(&d, side, bin),
                                bin_edge(&d, side, bin + 1));
        }
        *below++ = mass;
    }
    return d;
}

static qd_mass whole_side(const qd_distribution *d, int side) {
    return running_sums(d, side)[d->side_bins];
}

/* The values of one side whose magnitude is at most `limit`. */
static qd_mass within(const qd_distribution *d, int side, double limit) {
    if ((float)limit >= d->extreme[side])
        return whole_side(d, side);
    int32_t key = (int32_t)(qd_float_bits((float)limit) >> (23 - d->precision));
    size_t bin = (size_t)QD_MAX(key - d->base, 0);
    const qd_mass *below = running_sums(d, side) + bin;
    double from = bin_edge(d, side, bin), to = bin_edge(d, side, bin + 1);
    return add_even(below[0], (below[1].count - below[0].count) * (limit - from) / (to - from),
                    from, limit);
}

static double beyond(const qd_distribution *d, int side, double limit) {
    return whole_side(d, side).count - within(d, side, limit).count;
}

/* The least magnitude that at most `tail` values of sides `first` to `last` exceed. */
static float tail_start(const qd_distribution *d, int first, int last, double tail) {
    uint32_t low = 0, high = qd_float_bits(QD_MAX(d->extreme[first], d->extreme[last])) & INT32_MAX;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        double count = 0;
        for (int side = first; side <= last; side++)
            count += beyond(d, side, qd_bits_float(middle));
        if (count <= tail)
            high = middle;
        else
            low = middle + 1;
    }
    return qd_bits_float(low);
}

qd_range qd_percentile_range(const qd_distribution *d, const qd_recipe *recipe) {
    double count = whole_side(d, POSITIVE).count + whole_side(d, NEGATIVE).count;
    double tail = (100 - recipe->percentile) / 100 * count;
    if (recipe->symmetric)
        return (qd_range){0, tail_start(d, POSITIVE, NEGATIVE, tail)};
    return (qd_range){-tail_start(d, NEGATIVE, NEGATIVE, tail),
                      tail_start(d, POSITIVE, POSITIVE, tail)};
}

/* within(), without the squares, for the hundreds of thresholds of each trial. In all bins but the
 * first and the last, the low bits of the limit are its place in the bin. */
static inline qd_mass quickly_within(const qd_distribution *d, int side, float limit) {
    int shift = 23 - d->precision;
    uint32_t bits = qd_float_bits(limit), low_bits = bits & ((1u << shift) - 1);
    int32_t bin = (int32_t)(bits >> shift) - d->base;
    if (bin <= 0 || bits >> shift >= (qd_float_bits(d->extreme[side]) & INT32_MAX) >> shift)
        return within(d, side, limit);
    const qd_mass *below = running_sums(d, side) + bin;
    double count = (below[1].count - below[0].count) * (low_bits << d->precision) * 0x1p-23;
    return (qd_mass){below->count + count,
                     below->sum + count * ((double)qd_bits_float(bits - low_bits) + limit) / 2, 0};
}

static double side_error(const qd_distribution *d, int side, double scale, int32_t levels) {
    qd_mass whole = whole_side(d, side);
    if (levels > QD_MAX(16, 1 << d->precision)) {
        /* The steps are finer than the bins, so all that is known of rounding is its mean. */
        double top = levels * scale;
        qd_mass inner = within(d, side, top);
        return inner.count * scale * scale / 12 + (whole.squares - inner.squares) -
               2 * top * (whole.sum - inner.sum) + top * top * (whole.count - inner.count);
    }
    /* A value that passes the threshold t between two levels gains 2 * scale * (x - t). */
    double gain = 0, threshold = scale / 2;
    for (int32_t level = 0; level < levels && threshold < d->extreme[side]; level++) {
        qd_mass inner = quickly_within(d, side, (float)threshold);
        gain += (whole.sum - inner.sum) - threshold * (whole.count - inner.count);
        threshold += scale;
    }
    return whole.squares - 2 * scale * gain;
}

double qd_expected_error(const qd_distribution *d, const qd_scheme *scheme, float scale,
                         int32_t zero_point) {
    return side_error(d, POSITIVE, scale, scheme->code_max - zero_point) +
           side_error(d, NEGATIVE, scale, zero_point - scheme->code_min);
}

/* ---- Entropy: the clipping after which quantizing loses the least information ----
 *
 * On evenly spaced bins, P is the histogram with the clipped tails added to its end bins, and Q is
 * the unclipped part with each level's count shared among the occupied bins of that level. */

enum {
    MAX_EVEN_BINS = 4096, /* over both signs; magnitudes get half */
    VALUES_PER_BIN = 8,
    THRESHOLDS = 128,
};

typedef struct even_bins {
    size_t count, zero; /* bins below `zero` hold negative values */
    double width;
    /* Running sums: of the counts, of count * log(count), and of the occupied bins. */
    double mass[MAX_EVEN_BINS + 3], information[MAX_EVEN_BINS + 3], occupied[MAX_EVEN_BINS + 3];
} even_bins;

static double times_log(double count) { return count > 0 ? count * log(count) : 0; }

static double even_bin(const qd_distribution *d, int side, size_t bin, double width) {
    /* The bins at zero take their neighbours' counts: exact zeros cost nothing at any scale, and a
     * spike of them would decide the search. */
    double from = (double)QD_MAX(bin, 1) * width;
    return within(d, side, from + width).count - within(d, side, from).count;
}

static void fill_even_bins(const qd_distribution *d, bool folded, size_t wanted, even_bins *bins) {
    double high =
        folded ? QD_MAX(d->extreme[POSITIVE], d->extreme[NEGATIVE]) : d->extreme[POSITIVE];
    double low = folded ? 0 : d->extreme[NEGATIVE];
    bins->width = (high + low) / (double)wanted;
    bins->zero = (size_t)ceil(low / bins->width - 1e-9);
    bins->count = bins->zero + (size_t)ceil(high / bins->width - 1e-9);
    bins->mass[0] = bins->information[0] = bins->occupied[0] = 0;
    for (size_t i = 0; i < bins->count; i++) {
        double count = i < bins->zero ? even_bin(d, NEGATIVE, bins->zero - 1 - i, bins->width)
                                      : even_bin(d, POSITIVE, i - bins->zero, bins->width);
        count += folded ? even_bin(d, NEGATIVE, i, bins->width) : 0;
        bins->mass[i + 1] = bins->mass[i] + count;
        bins->information[i + 1] = bins->information[i] + times_log(count);
        bins->occupied[i + 1] = bins->occupied[i] + (count > 0);
    }
}

static double divergence(const even_bins *bins, size_t from, size_t to, size_t levels) {
    const double *mass = bins->mass;
    double total = mass[bins->count], tails[2] = {mass[from], total - mass[to]};
    double ends[2] = {mass[from + 1] - mass[from], mass[to] - mass[to - 1]};
    double sum = bins->information[to] - bins->information[from];
    for (size_t end = 0; end < 2; end++)
        sum += times_log(ends[end] + tails[end]) - times_log(ends[end]);
    for (size_t level = 0; level < levels; level++) {
        size_t a = from + (to - from) * level / levels,
               b = from + (to - from) * (level + 1) / levels;
        double q = mass[b] - mass[a];
        double p = q + (level == 0 ? tails[0] : 0) + (level == levels - 1 ? tails[1] : 0);
        if (p > 0 && q <= 0)
            return INFINITY;
        if (p > 0)
            sum -= p * log(q / (bins->occupied[b] - bins->occupied[a]));
    }
    return sum / total + log((mass[to] - mass[from]) / total);
}

qd_range qd_entropy_range(const qd_distribution *d, const qd_recipe *recipe) {
    qd_range best = {-d->extreme[NEGATIVE], d->extreme[POSITIVE]}, whole = best;
    if (best.low == best.high)
        return best;
    size_t levels = (size_t)1 << (recipe->scheme->bits - recipe->symmetric);
    size_t values = (size_t)(whole_side(d, POSITIVE).count + whole_side(d, NEGATIVE).count);
    even_bins bins = {0};
    fill_even_bins(d, recipe->symmetric,
                   QD_MIN(QD_MAX(values / VALUES_PER_BIN, 4 * levels),
                          (size_t)MAX_EVEN_BINS >> recipe->symmetric),
                   &bins);
    size_t above = bins.count - bins.zero, longer_side = QD_MAX(above, bins.zero);
    double least = divergence(&bins, 0, bins.count, levels);
    for (size_t step = THRESHOLDS - 1; step >= THRESHOLDS / 16; step--) {
        size_t kept = longer_side * step / THRESHOLDS;
        size_t from = bins.zero - QD_MIN(kept, bins.zero), to = bins.zero + QD_MIN(kept, above);
        if (to - from < 2 * levels) /* with a bin for each level, Q would simply be P */
            break;
        double loss = divergence(&bins, from, to, levels);
        if (loss < least) {
            float limit = (float)((double)kept * bins.width);
            least = loss;
            best = (qd_range){QD_MAX(whole.low, -limit), QD_MIN(whole.high, limit)};
        }
    }
    return best;
}
