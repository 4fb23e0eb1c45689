/* A Python pickle as a graph of plain values. Nothing is imported or called: a call is recorded,
 * with its arguments, as one more value. The graph may share values and have cycles. */
#ifndef QD_FORMATS_TORCH_PICKLE_H
#define QD_FORMATS_TORCH_PICKLE_H

#include "core/base.h"

enum { QD_MAX_PICKLE_BYTES = 64 << 20 };

typedef enum qd_py_kind {
    QD_PY_NONE,
    QD_PY_INT,   /* a bool too */
    QD_PY_OTHER, /* a float, bytes, or an integer past 64 bits */
    QD_PY_TEXT,
    /* These have items. */
    QD_PY_TUPLE,
    QD_PY_LIST,       /* a set too */
    QD_PY_DICT,       /* key, value, key, value... */
    QD_PY_GLOBAL,     /* module, name */
    QD_PY_PERSISTENT, /* id */
    QD_PY_OBJECT,     /* as below; an appended value has None for its key */
} qd_py_kind;

enum { QD_PY_CALLABLE, QD_PY_ARGUMENTS, QD_PY_STATE, QD_PY_FIRST_KEY };

typedef struct qd_py qd_py;
struct qd_py {
    uint8_t kind;
    uint8_t mark;   /* zero, for whoever walks the graph */
    uint32_t count; /* of items, or of a text's bytes */
    union {
        int64_t integer;
        const char *text; /* not terminated */
        qd_py **items;
    };
};

/* All zero is an empty one. */
typedef struct qd_pickles {
    uint8_t *data;
    size_t bytes, position;
    bool clipped;       /* the source has more than `data` */
    qd_list persistent; /* qd_py *: every QD_PY_PERSISTENT */
    qd_list blocks;     /* that hold the values */
    uint8_t *spare;
    size_t spare_bytes, opcodes;
} qd_pickles;

/* Takes the pickles that a source begins with. */
bool qd_pickles_open(qd_pickles *pickles, const qd_source *source, qd_error *error);
/* The value of the next one, which lasts as long as `pickles`. */
qd_py *qd_unpickle(qd_pickles *pickles, qd_error *error);
void qd_pickles_free(qd_pickles *pickles);

/* These take NULL for a value, and give NULL or false where there is no such thing. */
qd_py *qd_py_item(const qd_py *value, qd_py_kind kind, size_t index);
bool qd_py_is_text(const qd_py *value, const char *text);
bool qd_py_is_global(const qd_py *value, const char *module, const char *name);
bool qd_py_size(const qd_py *value, uint64_t *size);
/* Entry `index` of a dict, a sequence (whose keys are NULL) or an object that is one of these. */
qd_py *qd_py_entry(const qd_py *value, size_t index, const qd_py **key);
/* Looks among the first entries only, so that a huge dict costs no more than a small one. */
qd_py *qd_py_field(const qd_py *value, const char *key);

#endif
