#include "calibrate/packing.h"

enum { WHOLE_FORMAT = 1, PACKED_FORMAT = 2, MAX_NUMBER_BYTES = 10 };

static size_t bin_count(const qd_observer *o) { return 2 * o->units * qd_side_bins(o->precision); }
static size_t head_bytes(size_t units) { return qd_observer_bytes(units, QD_NO_HISTOGRAM); }

static bool fail_damaged(qd_error *error) {
    return qd_fail(error, QD_MALFORMED_FILE, "its stored calibration is damaged or too new");
}

/* ---- Writing. With a NULL `out`, these only count the bytes. ---- */

static size_t put_number(uint8_t *out, size_t at, uint64_t number) {
    do {
        if (out)
            out[at] = (uint8_t)((number & 127) | (number > 127 ? 128 : 0));
        at++;
    } while (number >>= 7);
    return at;
}

static size_t put_bins(const qd_observer *whole, uint8_t *out) {
    size_t at = head_bytes(whole->units);
    for (size_t bin = 0, next = 0, count = bin_count(whole); bin < count; bin++) {
        if (!whole->bins[bin])
            continue;
        if (bin > next)
            at = put_number(out, at, 2 * (bin - next) + 1);
        at = put_number(out, at, 2 * whole->bins[bin]);
        next = bin + 1;
    }
    return at;
}

/* Makes room for `bytes`, of which the first `given` come from `data`. */
static bool start_packed(qd_observer *packed, size_t units, int precision, size_t bytes,
                         const void *data, size_t given, qd_error *error) {
    *packed = (qd_observer){.units = units, .bytes = bytes, .precision = precision};
    if (!(packed->block = qd_allocate(bytes, 1, error)))
        return false;
    memcpy(packed->block, data, given);
    packed->block[QD_OBSERVER_VERSION] = PACKED_FORMAT;
    packed->block[QD_OBSERVER_PRECISION] = (uint64_t)precision;
    qd_observer_place_arrays(packed);
    packed->bins = NULL;
    return true;
}

bool qd_observer_pack(const qd_observer *whole, qd_observer *packed, qd_error *error) {
    return start_packed(packed, whole->units, whole->precision, put_bins(whole, NULL), whole->block,
                        head_bytes(whole->units), error) &&
           put_bins(whole, (uint8_t *)packed->block);
}

/* ---- Reading ---- */

/* With NULL `bins`, it only checks that they fit. */
static bool get_bins(const qd_observer *packed, uint64_t *bins) {
    const uint8_t *bytes = (const uint8_t *)packed->block;
    size_t bin = 0, count = bin_count(packed);
    for (size_t at = head_bytes(packed->units); at < packed->bytes;) {
        uint64_t number = 0;
        for (size_t i = 0; i == 0 || bytes[at - 1] > 127; i++) {
            if (at == packed->bytes || i == MAX_NUMBER_BYTES)
                return false;
            number |= (uint64_t)(bytes[at++] & 127) << 7 * i;
        }
        uint64_t step = number % 2 ? number / 2 : 1;
        if (step > count - bin)
            return false;
        if (bins && number % 2 == 0)
            bins[bin] = number / 2;
        bin += step;
    }
    return true;
}

bool qd_observer_unpack(const qd_observer *packed, qd_observer *whole, qd_error *error) {
    if (!qd_observer_init(whole, packed->units, packed->precision, error))
        return false;
    memcpy(whole->block, packed->block, head_bytes(packed->units));
    return get_bins(packed, whole->bins) || fail_damaged(error);
}

static bool restore_whole(qd_observer *packed, size_t units, int precision, const void *data,
                          qd_error *error) {
    qd_observer whole = {0};
    bool ok = qd_observer_init(&whole, units, precision, error) &&
              memcpy(whole.block, data, whole.bytes) && qd_observer_pack(&whole, packed, error);
    qd_observer_free(&whole);
    return ok;
}

/* A unit that has seen nothing has its extremes the wrong way round. */
static bool has_sound_figures(const qd_observer *o) {
    bool sound = true, any = false;
    for (size_t unit = 0; unit < o->units; unit++) {
        bool is_empty = o->min[unit] == INFINITY && o->max[unit] == -INFINITY;
        any |= !is_empty;
        sound &= is_empty ? !o->counts[unit]
                          : o->counts[unit] && o->min[unit] <= o->max[unit] &&
                                isfinite(o->min[unit]) && isfinite(o->max[unit]) &&
                                isfinite(o->average_min[unit]) && isfinite(o->average_max[unit]) &&
                                isfinite(o->sums[unit] + o->magnitudes[unit] + o->squares[unit]);
    }
    return sound && any;
}

bool qd_observer_restore(qd_observer *packed, const void *data, size_t bytes, bool keeps_histogram,
                         qd_error *error) {
    uint64_t header[QD_OBSERVER_HEADER_WORDS] = {0};
    memcpy(header, data, QD_MIN(bytes, sizeof header));
    uint64_t format = header[QD_OBSERVER_VERSION], units = header[QD_OBSERVER_UNITS],
             precision = header[QD_OBSERVER_PRECISION];
    if (units > QD_MAX_HISTOGRAM_UNITS || precision > QD_MAX_PRECISION ||
        (precision && precision != (uint64_t)qd_histogram_precision(units)) ||
        !(format == WHOLE_FORMAT ? bytes == qd_observer_bytes(units, (int)precision)
                                 : format == PACKED_FORMAT && bytes >= head_bytes(units)))
        return fail_damaged(error);
    size_t kept = keeps_histogram ? bytes : head_bytes(units);
    bool ok = format == WHOLE_FORMAT && keeps_histogram
                  ? restore_whole(packed, units, (int)precision, data, error)
                  : start_packed(packed, units, keeps_histogram ? (int)precision : QD_NO_HISTOGRAM,
                                 kept, data, kept, error);
    return ok && ((has_sound_figures(packed) && get_bins(packed, NULL)) || fail_damaged(error));
}
