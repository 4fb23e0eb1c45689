/* The YAML between two lines of dashes at the top of a model card. */
#ifndef QD_FORMATS_CARD_CARD_H
#define QD_FORMATS_CARD_CARD_H

#include <jansson.h>

#include "core/base.h"

/* Gives an object with a list of strings for each key: its value, or the items of its list. What is
 * nested more deeply is left out. The object is empty for a card that has no YAML. */
json_t *qd_read_card(const qd_source *source, qd_error *error);

#endif
