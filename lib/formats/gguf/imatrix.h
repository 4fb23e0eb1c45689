/* llama-imatrix's files, which hold for each weight the summed squares of its inputs, by column. A
 * tensor of experts has one such vector for each. */
#ifndef QD_FORMATS_GGUF_IMATRIX_H
#define QD_FORMATS_GGUF_IMATRIX_H

#include "formats/formats.h"

/* A weight's sums are the f32 tensor of its name and this. */
#define QD_IMATRIX_SUFFIX ".in_sum2"

/* Takes the GGUF form and the older .dat form. */
qd_checkpoint *qd_imatrix_open(const qd_file *file, qd_error *error);

#endif
