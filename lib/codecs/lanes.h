/* Sixteen blocks at once, a lane each, so that no step of a search or of packing is horizontal. The
 * kernels know nothing of rows, padding or bytes: a block is a list of small integers, its items,
 * and a table of fields says where their bits lie. */
#ifndef QD_CODECS_LANES_H
#define QD_CODECS_LANES_H

#include "codecs/kernels.h"

enum { MAX_BLOCK_VALUES = 256, MAX_SUBS = 16, MAX_FIELDS = 10 };

/* The items: first a code for each value, then these. All but the factors fit a byte. */
enum {
    SUB_SCALES = MAX_BLOCK_VALUES,
    SUB_MINIMUMS = SUB_SCALES + MAX_SUBS,
    FACTORS = SUB_MINIMUMS + MAX_SUBS, /* d, then dmin */
    ITEM_COUNT = FACTORS + 2,
};

/* Bits `from` to `from + bits` of `count` items. `span` items go to as many bytes in a row, from
 * bit `shift` of byte `at`. The next `span` go to the next bits of the same bytes, and so on until
 * those are full. */
typedef struct qd_field {
    unsigned first, count, from, bits, at, shift, span;
} qd_field;

typedef struct qd_lane_values {
    vf x[MAX_BLOCK_VALUES];
    vf weight[MAX_BLOCK_VALUES]; /* what each value's squared error counts for; 0 for padding */
    uintptr_t next;              /* where the next sixteen blocks are likely to be */
    bool thorough;               /* the weights were measured */
    vf largest;                  /* magnitude, which is finite */
} qd_lane_values;

typedef struct qd_lane_format qd_lane_format;
struct qd_lane_format {
    /* Returns faults. */
    unsigned (*encode)(const qd_lane_format *, const qd_layout *, const qd_lane_values *,
                       vi *items);
    void (*decode)(const qd_lane_format *, const qd_layout *, vi *items, vf *values);
    const struct qd_lattice *lattice;
    qd_field fields[MAX_FIELDS]; /* ends with a count of 0 */
};

unsigned ISA(qd_encode_lanes)(const qd_lane_format *, const qd_layout *, const qd_strip *,
                              const float *values);
void ISA(qd_decode_lanes)(const qd_lane_format *, const qd_layout *, const qd_strip *,
                          float *values);
/* The items of one block from SUB_SCALES on. */
void ISA(qd_read_factors)(const qd_lane_format *, const uint8_t *block, uint32_t items[ITEM_COUNT]);

QD_INLINE vi vf_to_halves(vf a) {
    uint8_t halves[2 * LANES];
    vf_store_f16(halves, a);
    return vi_load_u16(halves);
}

QD_INLINE vf vi_from_halves(vi a) {
    uint8_t halves[2 * LANES];
    vi_store_u16(halves, a);
    return vf_load_f16(halves);
}

#define QD_LANE_CODEC(name, scales)                                                                \
    static unsigned encode_##name(const qd_layout *layout, const qd_strip *strip,                  \
                                  const float *values) {                                           \
        return ISA(qd_encode_lanes)(&(name), layout, strip, values);                               \
    }                                                                                              \
    static void decode_##name(const qd_layout *layout, const qd_strip *strip, float *values) {     \
        ISA(qd_decode_lanes)(&(name), layout, strip, values);                                      \
    }                                                                                              \
    static void scales_##name(const qd_layout *layout, const uint8_t *block, qd_scale *out) {      \
        uint32_t items[ITEM_COUNT];                                                                \
        ISA(qd_read_factors)(&(name), block, items);                                               \
        (void)layout;                                                                              \
        scales(&(name), items, out);                                                               \
    }                                                                                              \
    const qd_codec ISA(qd_##name##_codec) = {encode_##name, decode_##name, scales_##name, NULL}

#endif
