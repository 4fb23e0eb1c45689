#include "plan/options/scheme_names.h"

#include <strings.h>

#include "plan/options/suggest.h"

static bool find(const char *name, bool takes_mixes, qd_named_scheme *found) {
    const qd_scheme *scheme = qd_scheme_find(name);
    const qd_mix *mix = qd_mix_find(name);
    if (scheme)
        *found = (qd_named_scheme){.name = scheme->name, .base = scheme, .mix = mix};
    else if (mix && takes_mixes)
        *found =
            (qd_named_scheme){.name = mix->name, .base = qd_scheme_find(mix->base), .mix = mix};
    return scheme || (mix && takes_mixes);
}

bool qd_parse_scheme(const char *text, bool takes_mixes, qd_named_scheme *found, qd_error *error) {
    if (find(text, takes_mixes, found))
        return true;
    if (!strcasecmp(text, "int1"))
        return qd_fail(error, QD_INVALID_OPTION,
                       "`scheme` int1 would have no scale; use uint1 or binary");
    qd_suggestion nearest = {.word = text};
    for (size_t i = 0; i < qd_scheme_count; i++)
        qd_suggest(&nearest, qd_schemes[i].name);
    for (const qd_mix *mix = qd_mixes; mix->name; mix++)
        qd_suggest(&nearest, mix->name);
    return qd_fail(error, QD_INVALID_OPTION, "there is no `scheme` '%.100s'; the nearest is %s",
                   text, nearest.best);
}
