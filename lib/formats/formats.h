/* What a reader of one container is given, and what it must offer. */
#ifndef QD_FORMATS_FORMATS_H
#define QD_FORMATS_FORMATS_H

#include "formats/checkpoint.h"

/* What the request says of its input. */
typedef struct qd_hints qd_hints;
struct qd_hints {
    bool has_dtype, has_shape;
    qd_dtype dtype;
    qd_shape shape;
    const char *name; /* for a tensor that has none */
    bool in_tar;
    /* Set for a file of a folder. Finds another by its path from this one's folder, or gives NULL.
     */
    const qd_source *(*beside)(const qd_hints *self, const char *path);
    const void *folder; /* for `beside`, as is the next */
    const char *path;
};

enum { QD_HEAD_BYTES = 512 };

typedef struct qd_reader {
    /* `head` is the start of the file, padded with zeros. */
    bool (*recognises)(const uint8_t head[QD_HEAD_BYTES]);
    /* The source lasts as long as the checkpoint. */
    bool (*read)(qd_checkpoint *, const qd_source *, const qd_hints *, qd_error *);
    /* Optional. Once all files are read: whether any that belongs with them is missing. */
    bool (*check_whole)(const qd_checkpoint *, qd_error *);
} qd_reader;

static inline bool qd_read_head(const qd_source *source, uint8_t head[QD_HEAD_BYTES],
                                qd_error *error) {
    memset(head, 0, QD_HEAD_BYTES);
    return qd_source_read(source, 0, head, QD_MIN(source->size, QD_HEAD_BYTES), error);
}

#endif
