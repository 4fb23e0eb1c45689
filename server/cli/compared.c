#include "cli/compared.h"

#include <dirent.h>
#include <fnmatch.h>

#include "cli/paths.h"

static bool matches(const char *pattern, const char *name) {
    return !fnmatch(pattern, name, FNM_EXTMATCH | FNM_CASEFOLD | FNM_PERIOD);
}

static bool is_model(const char *path, const char *name) {
    return *name != '.' &&
           (has_config(path) || (matches("*.gguf", name) && !matches("*@(imatrix|mmproj)*", name)));
}

/* It finds none in a folder that is one model, by weights of its own or by a lone GGUF. */
static bool find_models(const char *folder, text_list *found, qd_error *error) {
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, alphasort);
    bool ok = true, has_weights = false;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        char *path = ok ? allocated(path_in(folder, name), error) : NULL;
        has_weights |= matches("*.@(safetensors|bin|pt|pth)", name);
        ok = path && (!is_model(path, name) || path_list_add(found, path, error));
        free(path);
        free(entries[i]);
    }
    free((void *)entries);
    if (has_weights || found->count == 1)
        text_list_free(found);
    return ok;
}

bool compared_expand(text_list *paths, qd_error *error) {
    text_list all = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < paths->count; i++) {
        const char *path = paths->items[i];
        bool is_last_left = i + 1 == paths->count && !all.count;
        if (!is_last_left && (has_extension(path, "md") || has_extension(path, "svg")))
            continue;
        text_list inside = {0};
        ok =
            find_models(path, &inside, error) && (inside.count || path_list_add(&all, path, error));
        for (size_t m = 0; ok && m < inside.count; m++)
            ok = path_list_add(&all, inside.items[m], error);
        text_list_free(&inside);
    }
    text_list_free(paths);
    *paths = all;
    return ok;
}

/* The last `steps` names of the path, with dashes between them. */
static void label_of(const char *path, int steps, char label[PATH_MAX]) {
    char whole[PATH_MAX];
    path_resolve(path, whole);
    char *start = whole + strlen(whole);
    while (start > whole && (start[-1] != '/' || --steps))
        if (*--start == '/')
            *start = '-';
    snprintf(label, PATH_MAX, "%s", start + (*start == '-'));
}

static bool has_namesake(const text_list *paths, const char *path, int steps) {
    char own[PATH_MAX], whole[PATH_MAX], other[PATH_MAX];
    label_of(path, steps, own);
    path_resolve(path, whole);
    for (size_t i = 0; i < paths->count; i++) {
        path_resolve(paths->items[i], other);
        if (is(other, whole))
            continue;
        label_of(paths->items[i], steps, other);
        if (is(other, own))
            return true;
    }
    return false;
}

bool compared_label(const text_list *paths, const char *path, file_set *files, qd_error *error) {
    enum { MAX_STEPS = 16 };
    int steps = 1;
    while (steps < MAX_STEPS && has_namesake(paths, path, steps))
        steps++;
    files_remove(files, QD_LEFT_OUT_NAME);
    bool is_folder = names_folder(path) || (files->count > 1 && files_have(files, "config.json"));
    if (!is_folder && steps == 1)
        return true;
    char label[PATH_MAX];
    label_of(path, steps, label);
    if (!is_folder) { /* Its files have its last step in their own names. */
        char own[PATH_MAX];
        label_of(path, 1, own);
        label[strlen(label) - strlen(own)] = '\0';
    }
    for (held_file *file = files->items; file < files->items + files->count; file++) {
        char *name =
            allocated(format_text("%s%s%s", label, is_folder ? "/" : "", file->name), error);
        if (!name)
            return false;
        free(file->name);
        file->name = name;
    }
    return true;
}
