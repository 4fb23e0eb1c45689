/* PEFT names a tensor as transformers holds it in memory, and the base's files often hold it under
 * another name, or in another form: experts apart in place of a stack, or the other way round. */
#ifndef QD_WEIGHTS_PLACES_H
#define QD_WEIGHTS_PLACES_H

#include "formats/checkpoint.h"
#include "tensor/computed.h"

enum { QD_MAX_PLACE_NAME = 512 };
#define QD_NOWHERE SIZE_MAX

/* The base's tensors, for the caller to change; and after them, those that were asked for in a
 * form that the base has not. */
typedef struct qd_places {
    const qd_checkpoint *base;
    qd_checkpoint *merged; /* which keeps what the tensors point to */
    qd_tensor_cache *decoding;
    qd_list tensors; /* qd_tensor; one without a name is not in the result */
    json_t *keys;    /* from a key to its place, or to null if it has several */
    qd_list stacks;
} qd_places;

bool qd_places_init(qd_places *places, const qd_checkpoint *base, qd_checkpoint *merged,
                    qd_error *error);
void qd_places_free(qd_places *places);

static inline qd_tensor *qd_place(const qd_places *places, size_t index) {
    return (qd_tensor *)places->tensors.items + index;
}

/* Writes what all names of one tensor come down to. Returns `key`. */
const char *qd_key_of(const char *name, char key[QD_MAX_PLACE_NAME]);
/* The same, but for an expert's own matrix it is that of its stack. */
const char *qd_stacked_key_of(const char *name, char key[QD_MAX_PLACE_NAME]);

/* Adds a place under the tensor's name. Earlier tensors may move, also in the next function. */
bool qd_add_place(qd_places *places, const qd_tensor *tensor, size_t *index, qd_error *error);
/* Gives QD_NOWHERE if the base has no such tensor in any form. */
bool qd_find_place(qd_places *places, const char *name, size_t *index, qd_error *error);

/* Adds the tensors to `merged`, each in the base's form. */
bool qd_add_places(qd_places *places, qd_error *error);

#endif
