#include "cli/companions.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/paths.h"

#define NUMBER "[0-9][0-9][0-9][0-9][0-9]"

static size_t stem_bytes(const char *out) {
    return strlen(out) - (has_extension(out, "gguf") ? strlen(".gguf") : 0);
}

char *part_path(const char *out, const char *name) {
    return format_text("%.*s%s", (int)stem_bytes(out), out,
                       name + strlen(name) - strlen("-00001-of-00002.gguf"));
}

bool parts_find(const char *out, text_list *found, qd_error *error) {
    const char *slash = strrchr(out, '/'), *name = slash ? slash + 1 : out;
    char *folder = allocated(format_text("%.*s.", (int)(name - out), out), error);
    struct dirent **entries = NULL;
    int count = folder ? scandir(folder, &entries, NULL, alphasort) : -1;
    bool ok = count >= 0 || (folder && qd_fail_errno(error, "list its folder"));
    size_t stem = stem_bytes(name);
    for (int i = 0; i < count; i++) {
        const char *each = entries[i]->d_name;
        if (ok && !strncmp(each, name, stem) &&
            !fnmatch("-" NUMBER "-of-" NUMBER ".gguf", each + stem, 0))
            ok = text_list_add(found, part_path(out, each + stem)) || qd_fail_memory(error);
        free(entries[i]);
    }
    free((void *)entries);
    free(folder);
    return ok;
}

bool onnx_names_data(const char *model, const char *name) {
    struct stat status;
    qd_error ignored;
    int fd = open(model, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    char *text =
        fstat(fd, &status)
            ? NULL
            : qd_file_companions(
                  &(qd_file){"earlier.onnx", qd_source_fd(fd, (uint64_t)status.st_size)}, &ignored);
    json_t *names = text ? json_loads(text, 0, NULL) : NULL;
    bool found = false;
    for (size_t i = 0; i < json_array_size(names); i++)
        found |= is(json_string_value(json_array_get(names, i)), name);
    json_decref(names);
    free(text);
    close(fd);
    return found;
}
