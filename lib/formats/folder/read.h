/* Reads several files as one model. */
#ifndef QD_FORMATS_FOLDER_READ_H
#define QD_FORMATS_FOLDER_READ_H

#include "formats/folder/folder.h"

/* A folder knows no format, so its caller says how to read one file. */
typedef struct qd_file_reader {
    bool (*holds_weights)(const uint8_t head[QD_HEAD_BYTES]);
    bool (*read)(qd_checkpoint *, const qd_file *, const qd_hints *, qd_error *);
} qd_file_reader;

/* Reads the weights among `files` into the checkpoint, and notes the rest as its extras. */
bool qd_read_folder(qd_checkpoint *checkpoint, const qd_file *files, size_t count,
                    const qd_hints *hints, const qd_file_reader *reader, qd_error *error);

#endif
