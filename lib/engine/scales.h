/* Scales and zero points on their way to and from storage. */
#ifndef QD_ENGINE_SCALES_H
#define QD_ENGINE_SCALES_H

#include "tensor/tensor.h"

/* These read and write the scales of `count` units from unit `first`. The layout has a grid. */
bool qd_read_scales(const qd_tensor *tensor, uint64_t first, size_t count, float *scales,
                    int32_t *zero_points, qd_error *error);
bool qd_write_scales(const qd_placed *tensor, const qd_sink *sink, uint64_t first, size_t count,
                     const float *scales, const int32_t *zero_points, qd_error *error);

/* A part that is one number. Both do nothing if the layout lacks it. */
bool qd_read_number(const qd_tensor *tensor, qd_part part, float *number, qd_error *error);
bool qd_write_number(const qd_placed *tensor, qd_part part, float number, const qd_sink *sink,
                     qd_error *error);

/* Reads the scales of any quantized tensor, in the form that the API gives them. */
bool qd_list_scales(const qd_tensor *tensor, uint64_t first, size_t count, qd_scale *scales,
                    qd_error *error);

#endif
