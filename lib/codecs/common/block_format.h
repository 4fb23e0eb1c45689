/* Block schemes, sixteen blocks at once. Each block has a lane, so that neither a search nor
 * packing has to move data between lanes.
 *
 * A format knows nothing of rows, padding or bytes. To it a block is a list of small integers, the
 * items, and a table of fields says where their bits lie. The functions at the end of this file
 * turn a format into a codec and its steps. */
#ifndef QD_CODECS_BLOCK_FORMAT_H
#define QD_CODECS_BLOCK_FORMAT_H

#include "codecs/steps.h"

enum { MAX_BLOCK_VALUES = 256, MAX_SUB_BLOCKS = 16, MAX_FIELDS = 10 };

/* Where each kind of item begins in the list. All fit a byte, but for the factors and the codes of
 * vectors. */
enum {
    CODES = 0,                                  /* one for each value */
    SUB_SCALES = CODES + MAX_BLOCK_VALUES,      /* k, for each sub-block */
    SUB_MINIMUMS = SUB_SCALES + MAX_SUB_BLOCKS, /* j, for each sub-block */
    FACTORS = SUB_MINIMUMS + MAX_SUB_BLOCKS,    /* d, then dmin */
    ITEM_COUNT = FACTORS + 2,
};

/* A field stores `bits` bits, from bit `low_bit` up, of each of `count` items from item `first`.
 *
 * The first `width` items go to as many bytes in a row, starting at byte `at`, each at bit `shift`.
 * The next `width` items go to the next bits of the same bytes. When those bytes are full, the
 * field goes on in the `width` bytes after them. Where an item has several fields, the one with its
 * lowest bits is listed first.
 *
 * A field with a `step` is laid out otherwise. Its items lie that many bits apart, in runs of
 * `width` that begin `stride` bytes apart. Of the codes it takes only the first of each vector. */
typedef struct qd_field {
    unsigned first, count, low_bit, bits, at, shift, width, step, stride;
} qd_field;

/* The block's f16 factors: d, and if `n` is 2, dmin. */
#define F16_FACTORS(n, byte)                                                                       \
    { .first = FACTORS, .count = (n), .bits = 16, .at = (byte), .width = 1 }

typedef struct qd_block_values {
    vf x[MAX_BLOCK_VALUES];
    vf weight[MAX_BLOCK_VALUES]; /* what each value's squared error counts for; 0 for padding */
    vf largest;                  /* the largest magnitude, which is finite */
    uintptr_t next;              /* where the next sixteen blocks are likely to be */
    bool measured;               /* the weights were measured, and are worth a longer search */
} qd_block_values;

/* Writes items, and returns faults. */
typedef unsigned qd_block_encoder(const qd_block_format *, const qd_layout *,
                                  const qd_block_values *, vi *items);
typedef void qd_block_decoder(const qd_block_format *, const vi *items, vf *values);
typedef void qd_group_reader(const qd_block_format *, const qd_layout *, const vi *items,
                             size_t group, qd_group_scale *);
typedef void qd_item_converter(vi *items);

struct qd_block_format {
    qd_block_encoder *fit;       /* must write the items from SUB_SCALES on */
    qd_group_reader *read_group; /* one group's scale, from those items */
    /* Fit and round for whole blocks, and the way back. They are NULL in a format whose codec has
     * faster kernels of its own. */
    qd_block_encoder *encode;
    qd_block_decoder *decode;
    /* Optional, where codes are not stored as bits: from codes to what the fields hold, and back.
     */
    qd_item_converter *join_codes, *split_codes;
    const struct qd_superblock *superblock; /* or NULL */
    const struct qd_vector_block *vectors;  /* or NULL */
    qd_field fields[MAX_FIELDS];            /* up to the first with a count of 0 */
};

QD_INLINE const qd_block_format *qd_format_of(const qd_layout *layout) {
    return qd_codec_of(layout)->format;
}

/* These take the format from the layout's codec. */
qd_strip_encoder ISA(qd_encode_blocks);
qd_strip_decoder ISA(qd_decode_blocks);
qd_fit_step ISA(qd_fit_blocks);
qd_pack_step ISA(qd_pack_blocks);
qd_unpack_step ISA(qd_unpack_blocks);
/* Reads the items of one block from SUB_SCALES on, and makes the others zero. */
void ISA(qd_read_scale_items)(const qd_block_format *, const uint8_t *block,
                              uint32_t items[ITEM_COUNT]);

#define QD_BLOCK_STEPS(round_step, nudge_step)                                                     \
    {                                                                                              \
        .fit = ISA(qd_fit_blocks), .nudge = (nudge_step), .round = (round_step),                   \
        .pack = ISA(qd_pack_blocks), .unpack = ISA(qd_unpack_blocks)                               \
    }

QD_INLINE vi vf_to_f16_bits(vf a) {
    uint8_t halves[2 * LANES];
    vf_store_f16(halves, a);
    return vi_load_u16(halves);
}

/* Sets `d` to the f16 bits of a factor that is not negative, and returns faults. `largest` is the
 * block's largest magnitude. */
QD_INLINE unsigned qd_round_factor(vf factor, vf largest, vi *d) {
    if (vm_bits(vf_less(factor, vf_set(qd_dtypes[QD_F16].overflows))) != ALL_LANES)
        return QD_FAULT_OVERFLOW;
    *d = vf_to_f16_bits(factor);
    return vm_bits(vi_less(*d, vi_set(1))) & vm_bits(vf_less(vf_zero(), largest))
               ? QD_FAULT_UNDERFLOW
               : 0;
}

QD_INLINE vf vf_from_f16_bits(vi a) {
    uint8_t halves[2 * LANES];
    vi_store_u16(halves, a);
    return vf_load_f16(halves);
}

#endif
