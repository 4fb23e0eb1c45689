/* The YAML between two lines of dashes at the top of a model card. */
#ifndef QD_FORMATS_CARD_CARD_H
#define QD_FORMATS_CARD_CARD_H

#include <jansson.h>

#include "core/base.h"

/* Gives an object with a list of strings for each key: its value, or the items of its list. What is
 * nested more deeply is left out. The object is empty for a card that has no YAML. */
json_t *qd_read_card(const qd_source *source, qd_error *error);

/* NULL if there is none. The card may be NULL. */
static inline const char *qd_card_item(const json_t *card, const char *key, size_t index) {
    return json_string_value(json_array_get(json_object_get(card, key), index));
}

#endif
