#include "formats/skipped.h"

#include <stdio.h>

#include "core/warnings.h"

enum { MAX_NAME_BYTES = 100, PUNCTUATION_BYTES = sizeof ", ''" };

void qd_skip(qd_skipped *skipped, const char *name) {
    size_t used = strlen(skipped->names), room = sizeof skipped->names - used;
    if (skipped->unnamed || strnlen(name, MAX_NAME_BYTES) + PUNCTUATION_BYTES > room)
        skipped->unnamed++;
    else
        snprintf(skipped->names + used, room, "%s'%.*s'", used ? ", " : "", MAX_NAME_BYTES, name);
}

bool qd_warn_names(qd_checkpoint *checkpoint, const qd_skipped *skipped, const char *opening,
                   qd_error *error) {
    char more[32] = "";
    if (skipped->unnamed)
        snprintf(more, sizeof more, " and %zu more", skipped->unnamed);
    return !skipped->names[0] || qd_warn(&checkpoint->warnings, QD_SKIPPED_OBJECT, NULL, error,
                                         "%s: %s%s", opening, skipped->names, more);
}

bool qd_warn_skipped(qd_checkpoint *checkpoint, const qd_skipped *skipped, const char *wanted,
                     qd_error *error) {
    char opening[128];
    snprintf(opening, sizeof opening, "skipped what is not %s", wanted);
    return qd_warn_names(checkpoint, skipped, opening, error);
}
