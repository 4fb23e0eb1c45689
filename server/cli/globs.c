#include "cli/globs.h"

#include "cli/paths.h"

static const char *ending_of(const char *path) {
    const char *dot = strrchr(path, '.');
    return dot && !strchr(dot, '/') ? dot : "";
}

/* Whether the words end as the flag's value does, but for the last. */
static bool last_stands_out(const text_list *values, const text_list *words) {
    const char *ending = ending_of(values->items[values->count - 1]);
    for (size_t i = 0; i + 1 < words->count; i++)
        if (!is(ending_of(words->items[i]), ending))
            return false;
    return !is(ending_of(words->items[words->count - 1]), ending);
}

bool globs_settle(arguments *given, const text_list following[FILE_KINDS], qd_error *error) {
    bool needs_input = !given->paths[INPUT].count;
    for (file_kind r = 0; r < FILE_KINDS; r++) {
        const text_list *words = &following[r];
        if (!words->count)
            continue;
        if (needs_input && (given->paths[INPUT].count ||
                            (words->count > 1 && !last_stands_out(&given->paths[r], words))))
            return qd_fail(error, QD_INVALID_OPTION,
                           "it is unclear which of the words after --%s is IN; put IN first: "
                           "quantd %s %s",
                           file_kind_names[r], given->command->name, given->command->operands);
        for (size_t i = 0; i < words->count; i++)
            if (!path_list_add(&given->paths[needs_input && i + 1 == words->count ? INPUT : r],
                               words->items[i], error))
                return false;
    }
    return true;
}
