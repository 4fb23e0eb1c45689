/* llama.cpp multiplies a matrix's product by the tensor NAME.scale, if the file has one. Its
 * converter keeps NVFP4's global scale there: one number, or one for each expert. */
#ifndef QD_WEIGHTS_GGUF_SCALES_H
#define QD_WEIGHTS_GGUF_SCALES_H

#include "formats/checkpoint.h"

/* Returns a checkpoint in which such matrices are f32 with their scales applied, or `given` itself
 * if it has none. It takes `given`, also if it fails. It `warns` a job that quantizes them again.
 */
qd_checkpoint *qd_apply_gguf_scales(qd_checkpoint *given, bool warns, qd_error *error);

#endif
