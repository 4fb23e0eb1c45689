/* Opens files of any format. The table of readers is here, above every format that it names. */
#ifndef QD_FORMATS_OPEN_OPEN_H
#define QD_FORMATS_OPEN_OPEN_H

#include "formats/formats.h"

/* Whether a file that begins like this is read as JSON, and as no binary format. */
bool qd_is_inline(const uint8_t head[QD_HEAD_BYTES]);
qd_checkpoint *qd_read_files(const qd_file *files, size_t count, qd_hints hints, qd_error *error);

#endif
