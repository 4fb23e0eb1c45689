#include "arch/gguf/reader.h"

double qd_take_number(qd_gguf_reader *r, const char *key, double fallback) {
    const qd_pair *pair = qd_find_key(r, key);
    double value = 0, other;
    bool valid = !pair || qd_pair_number(pair, 0, &value);
    for (uint64_t i = 1; qd_pair_number(pair, i, &other); i++) {
        valid &= other == value || r->takes_lists;
        value = value != 0 ? value : other;
    }
    value = value != 0 ? value : fallback;
    if (r->ok && !(valid && value >= 0 && value <= INT32_MAX))
        r->ok = qd_fail(r->error, QD_UNSUPPORTED_MODEL,
                        "its %s%s is missing, or is not one positive number", r->prefix, key);
    return r->ok ? value : 1;
}

uint64_t qd_count_at(const qd_gguf_reader *r, const char *key, uint64_t layer) {
    const qd_pair *pair = qd_find_key(r, key);
    double value = 0;
    qd_pair_number(pair, pair && pair->is_array ? layer : 0, &value);
    return value >= 0 && value <= INT32_MAX ? (uint64_t)value : 0;
}

void qd_require(qd_gguf_reader *r, bool holds, const char *what) {
    r->ok = r->ok && (holds || qd_fail(r->error, QD_UNSUPPORTED_MODEL,
                                       "quantd cannot run a %s model with %s", r->prefix, what));
}
