/* The flags of each command, and their help. Most are a job's options, from that table. */
#ifndef CLI_FLAGS_H
#define CLI_FLAGS_H

#include "base/common.h"

/* As if an operation, and one that takes none of the library's options. */
enum { INSPECT = 1 << 12 };

struct arguments;
typedef struct command {
    const char *name;
    unsigned operation;
    const char *operands, *summary;
    json_t *(*run)(struct arguments *, qd_error *); /* returns the report */
} command;

typedef enum flag_kind {
    OPTION,  /* of a job */
    OWN,     /* of the command */
    SETTING, /* that the server has too */
} flag_kind;

typedef struct flag {
    const char *value_name; /* empty for a switch */
    flag_kind kind;
} flag;

/* False if the command has no such flag. `options` are from describe_options(), and `name` has
 * underscores. */
bool flags_find(const command *of, const json_t *options, const char *name, flag *found);
/* All but the library's own, so that it suggests them too. */
const qd_extra_option *flags_as_extras(void);
bool flags_print_help(const command *of, qd_error *error);

#endif
