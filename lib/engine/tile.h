/* Reading a tensor as f32, a tile at a time and then strip by strip, whatever its dtype, order or
 * scheme. No more of it than a strip is ever widened at once. */
#ifndef QD_ENGINE_TILE_H
#define QD_ENGINE_TILE_H

#include "engine/engine.h"
#include "tensor/tensor.h"

/* Scales and zero points of all units of a tensor. */
typedef struct qd_grid {
    float *scales;
    int32_t *zero_points;
} qd_grid;

/* Fails for more units than may be held at once. */
bool qd_grid_init(qd_grid *grid, uint64_t units, qd_error *error);
void qd_grid_free(qd_grid *grid);

/* Whether a tile can hold any of the layout's units whole. */
bool qd_units_fit_tiles(const qd_layout *layout);
/* About how many values a tile of this tensor has. A tile of a transposed matrix takes a read from
 * each stored row, so it is larger, or those would be very short. */
uint64_t qd_tile_target(const qd_tensor *tensor);

typedef struct qd_input {
    const qd_engine *engine;
    const qd_tensor *tensor;
    const qd_layout *layout; /* the one that is cut into tiles: the tensor's, or its target */
    qd_region tile_size, strip_size;
    uint64_t tile_count;
    qd_grid grid;             /* a quantized tensor's, if its units do not fit tiles */
    qd_importance importance; /* for its strips */

    /* With `replaces`, NaN reads as 0 and the infinities as these. */
    bool replaces;
    float lowest, highest;
} qd_input;

void qd_input_init(qd_input *input, qd_engine *engine, const qd_tensor *tensor,
                   const qd_layout *layout, bool whole_units);

/* Reads a sample of a plain tensor. Values that are not finite read as 0. */
bool qd_read_finite(const qd_tensor *tensor, uint64_t first, size_t count, float *values,
                    qd_error *error);

typedef struct qd_tile {
    const qd_input *input;
    const qd_workspace *workspace;
    qd_region region;
    uint64_t strip_count;
    const uint8_t *data[2];          /* plain values, or each plane's codes */
    uint64_t first_unit, unit_count; /* where units fit tiles */
} qd_tile;

bool qd_tile_open(qd_tile *tile, const qd_input *input, uint64_t index,
                  const qd_workspace *workspace, qd_error *error);

/* Fills in all of a strip but its codes and scales. Returns its values as they are stored, or NULL
 * if they are quantized. */
const uint8_t *qd_tile_place(const qd_tile *tile, uint64_t index, qd_strip *strip);
const float *qd_tile_values(const qd_tile *tile, const qd_strip *strip);

static inline const float *qd_tile_strip(const qd_tile *tile, uint64_t index, qd_strip *strip) {
    qd_tile_place(tile, index, strip);
    return qd_tile_values(tile, strip);
}

/* Reports that the tensor's value at this index is NaN or infinite, and returns false. */
bool qd_fail_nonfinite(uint64_t index, double value, qd_error *error);

/* Turns a fault that a kernel met among these values into an error, and returns false. */
bool qd_tile_fail(const qd_tile *tile, const qd_strip *strip, const float *values, unsigned faults,
                  qd_error *error);

#endif
