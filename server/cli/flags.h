/* The flags of each command, and their help. The library's options table judges the values. */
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
    OPTION,  /* of the library */
    OWN,     /* of the command */
    SETTING, /* that the server has too */
} flag_kind;

typedef struct flag {
    const char *name, *value_name; /* the second is empty for a switch */
    unsigned operations;
    flag_kind kind;
    const char *help;
} flag;

/* NULL if the command has no such flag. `name` has underscores. */
const flag *flags_find(const command *of, const char *name);
/* All but the library's own, so that it suggests them too. */
const qd_extra_option *flags_as_extras(void);
bool flags_print_help(const command *of, qd_error *error);

#endif
