#include "cli/globs.h"

static const char *ending_of(const char *path) {
    const char *dot = strrchr(path, '.');
    return dot && !strchr(dot, '/') ? dot : "";
}

/* Whether all the other paths share an ending that this one lacks. It is never the first. */
static bool stands_out(const text_list *paths, size_t at) {
    for (size_t i = 1; i < paths->count; i++)
        if (is(ending_of(paths->items[i]), ending_of(paths->items[0])) == (i == at))
            return false;
    return true;
}

bool globs_settle(arguments *given, const glob_words words[FILE_KINDS], qd_error *error) {
    if (given->paths[INPUT].count)
        return true;
    for (file_kind r = INPUT + 1; r < FILE_KINDS; r++) {
        text_list *paths = &given->paths[r];
        size_t at = words[r].last;
        if (!words[r].count)
            continue;
        if (given->paths[INPUT].count || (words[r].count > 1 && !stands_out(paths, at)))
            return qd_fail(error, QD_INVALID_OPTION,
                           "it is unclear which of the words after --%s is IN; put IN first: "
                           "quantd %s %s",
                           file_kind_names[r], given->command->name, given->command->operands);
        char *input = paths->items[at];
        paths->count--;
        for (size_t i = at; i < paths->count; i++)
            paths->items[i] = paths->items[i + 1];
        if (!text_list_add(&given->paths[INPUT], input))
            return qd_fail_memory(error);
    }
    return true;
}
