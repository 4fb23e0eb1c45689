#include "formats/folder/root.h"

#include "formats/skipped.h"

static size_t folder_bytes(const char *path) { return (size_t)(qd_base_name(path) - path); }

static size_t depth_of(const char *path) {
    size_t depth = 0;
    for (; *path; path++)
        depth += *path == '/';
    return depth;
}

static bool is_visible(const char *path) { return *qd_base_name(path) != '.'; }

static bool marks_model(const char *path) {
    qd_file_kind kind = qd_kind_of_file(qd_base_name(path));
    return kind == QD_FILE_WEIGHTS || kind == QD_FILE_ADAPTER ||
           !strcmp(qd_base_name(path), QD_CONFIG_NAME);
}

/* The outermost path that passes the test, and a `rival` as far out in another folder. */
static const char *outermost(const qd_list *members, bool (*test)(const char *),
                             const char **rival) {
    const char *found = NULL;
    for (size_t i = 0; i < members->count; i++) {
        const char *path = ((const qd_file *)members->items)[i].name;
        if (!test(path) || (found && depth_of(path) > depth_of(found)))
            continue;
        if (!found || depth_of(path) < depth_of(found))
            found = path, *rival = NULL;
        else if (strncmp(path, found, folder_bytes(found)) != 0)
            *rival = path;
    }
    return found;
}

bool qd_enter_root(qd_checkpoint *checkpoint, qd_list *members, qd_error *error) {
    qd_file *files = members->items;
    for (size_t i = 0; i < members->count; i++)
        while (!strncmp(files[i].name, "./", 2))
            files[i].name += 2;
    const char *rival = NULL, *root = outermost(members, marks_model, &rival);
    if (rival)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "it holds several models, such as those of '%.150s' and '%.150s'; send one "
                       "folder",
                       root, rival);
    root = root ? root : outermost(members, is_visible, &rival);
    qd_skipped outside = {0};
    size_t kept = 0;
    for (size_t i = 0; root && i < members->count; i++) {
        const char *path = files[i].name;
        if (is_visible(path) && !strncmp(path, root, folder_bytes(root)))
            files[kept++] = (qd_file){path + folder_bytes(root), files[i].source};
        else if (qd_kind_of_file(path) != QD_FILE_IGNORED)
            qd_skip(&outside, path);
    }
    members->count = kept;
    return qd_warn_names(checkpoint, &outside, "left out the files outside the model's folder",
                         error);
}
