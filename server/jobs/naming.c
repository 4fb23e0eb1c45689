#include "jobs/naming.h"

#include <fnmatch.h>
#include <limits.h>

#include "base/url.h"

#define NUMBERED "-+([0-9])-of-+([0-9])"
#define ENDINGS ".@(gguf|safetensors|npy|npz|pt|pth|bin|ckpt|onnx|tar|json)?(.index.json)"
#define TYPES "[-._]@(?(b)f?(p)16|f?(p)32|?(i|t)q[1-8]_*([a-z0-9_])|gguf)"
/* Files and folders that every model has, and folders that say only which save of a run it is. */
#define COMMON "@(?(pytorch_|adapter_|ggml-)model|?(adapter_)config|consolidated?(.00)|onnx|.|..)"
#define SAVES "@(checkpoint?([-_]*([0-9]))|final?(_model|_checkpoint)|best?(_model)|last|merged)"
#define HOMES "@(home|Users)"

static bool matches(const char *pattern, const char *text) {
    return !fnmatch(pattern, text, FNM_EXTMATCH | FNM_CASEFOLD);
}

/* It leaves at least one character. */
static void cut_end(char *text, const char *pattern) {
    for (char *at = text; *at && *++at;)
        if (matches(pattern, at)) {
            *at = '\0';
            return;
        }
}

/* Takes the last step off the path, and returns it. It is empty once the path is. It is no longer
 * than a file's name can be, since fnmatch() recurses for each character. */
static char *pop(char *path, size_t *length) {
    while (*length && path[*length - 1] == '/')
        --*length;
    if (!*length)
        return "";
    size_t end = *length;
    while (*length && path[*length - 1] != '/')
        --*length;
    path[MIN(end, *length + NAME_MAX)] = '\0';
    return path + *length;
}

static void name_after_path(char *path, model_names *found) {
    size_t length = strlen(path);
    char *file = pop(path, &length);
    cut_end(file, ENDINGS);
    cut_end(file, NUMBERED);
    cut_end(file, TYPES);
    const char *last = file;
    while (matches(COMMON, last))
        last = pop(path, &length);
    const char *outer = pop(path, &length), *folder = pop(path, &length);
    /* A home folder has a person's name, which must not end up in what they publish. */
    last = matches(HOMES, outer) ? "" : last;
    outer = matches(HOMES, folder) ? "" : outer;
    if (is(outer, "snapshots") && matches("models--?*--?*", folder)) { /* the Hub's cache */
        const char *owner = folder + strlen("models--"), *dashes = strstr(owner + 1, "--");
        last = dashes + 2;
        snprintf(found->repository, sizeof found->repository, "%.*s/%s", (int)(dashes - owner),
                 owner, last);
    } else if (is(outer, "resolve")) { /* a file's URL on the Hub */
        last = folder;
    }
    bool is_save = *outer && matches(SAVES, last);
    snprintf(found->name, sizeof found->name, "%s%s%s", is_save ? outer : "", is_save ? "-" : "",
             last);
}

/* Returns the part that can name a model, which holds nothing secret. */
static char *path_of(const char *url, model_names *found, qd_error *error) {
    const char *rest = strstr(url, "://") + strlen("://");
    if (matches("hf://*", url)) {
        size_t length = strcspn(rest, "/"), after;
        length += rest[length] ? 1 + strcspn(rest + length + 1, "/@") : 0;
        after = length + strcspn(rest + length, "/");
        if (!rest[after] || !rest[after + 1])
            snprintf(found->repository, sizeof found->repository, "%.*s", (int)length, rest);
        return allocated(format_text("%.*s%s", (int)length, rest, rest + after), error);
    }
    rest += matches("s3://*", url) ? 0 : strcspn(rest, "/?#");
    char *path =
        url_unescape(rest, matches("job://*", url) ? 0 : strcspn(rest, "?#"), &(qd_error){0});
    return allocated(path ? path : strdup(""), error); /* A bad URL is refused when it is opened. */
}

/* It may have been cut short within a character. */
static void make_utf8(char *text) {
    json_t *json = text_json(text);
    snprintf(text, strlen(text) + 1, "%s", json ? json_string_value(json) : "");
    json_decref(json);
}

bool names_of(const char *path_or_url, model_names *found, qd_error *error) {
    *found = (model_names){0};
    char *path = matches("@(file|http|https|hf|s3|job)://*", path_or_url)
                     ? path_of(path_or_url, found, error)
                     : allocated(strdup(path_or_url), error);
    if (!path)
        return false;
    name_after_path(path, found);
    free(path);
    make_utf8(found->name);
    make_utf8(found->repository);
    return true;
}
