/* A merge while it is made. adapter.c finds what the adapter has for each tensor of the base, and
 * changes.c applies that. */
#ifndef QD_WEIGHTS_MERGING_H
#define QD_WEIGHTS_MERGING_H

#include "arch/model.h"
#include "tensor/computed.h"
#include "weights/adapter_config.h"
#include "weights/places.h"

enum { MAX_NAME = QD_MAX_PLACE_NAME };

typedef enum part { DOWN, UP, MAGNITUDES, UP_BIAS, TOKENS, REPLACEMENT, ORIGINAL, PARTS } part;

/* What the adapter has for one tensor of the base. */
typedef struct change {
    const qd_tensor *parts[PARTS];
    const char *name, *module; /* as the adapter gives them; NULL if it has nothing */
    bool is_parameter;         /* its LoRA is one of `target_parameters` */
    const json_t *tokens;
} change;

typedef struct merging {
    const qd_checkpoint *adapter;
    qd_adapter_config config;
    qd_model base;
    unsigned quirks;
    qd_checkpoint *merged;
    qd_tensor_cache *cache;
    qd_places places;
    qd_list changes;           /* one for each place */
    size_t embeddings, output; /* their places, or QD_NOWHERE */
    bool is_tied, lacks_output;
} merging;

static inline change *change_at(const merging *m, size_t place) {
    return (change *)m->changes.items + place;
}

static inline bool ends_with(const char *text, const char *ending) {
    return strlen(text) >= strlen(ending) && !strcmp(text + strlen(text) - strlen(ending), ending);
}

/* Makes the tensor at this place a view of it with its change. */
bool qd_change_tensor(const merging *m, size_t place, qd_error *error);

#endif
