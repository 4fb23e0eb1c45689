/* A command line, as the order that a request would have made. */
#ifndef CLI_ARGUMENTS_H
#define CLI_ARGUMENTS_H

#include "cli/flags.h"
#include "jobs/order.h"

typedef struct arguments {
    const command *command;
    order order;                 /* its files are not yet open */
    text_list paths[FILE_KINDS]; /* or URLs */
    const char *output;          /* or NULL; a dry run plans for it too */
    bool json, quiet, lists_tensors, names_format;
} arguments;

/* Loads the settings too. `argv` is what follows the command's name, up to a NULL. It must outlive
 * `self`, which is to be freed even after a failure. */
bool arguments_read(arguments *self, const command *of, char **argv, qd_error *error);
void arguments_free(arguments *self);

static inline bool order_is_family(const order *o) {
    return strchr(qd_options_get(o->options, "scheme", ""), ',');
}

#endif
