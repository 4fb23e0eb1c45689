/* Tensors that are written out in JSON. */
#ifndef QD_FORMATS_JSON_INLINE_H
#define QD_FORMATS_JSON_INLINE_H

#include "formats/formats.h"

extern const qd_reader qd_inline_reader;
/* The document that this reader reads, with each list of numbers cut to its first item. */
json_t *qd_read_inline(const qd_source *source, qd_error *error);

#endif
