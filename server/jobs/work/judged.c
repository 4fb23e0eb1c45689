#include "jobs/work/judged.h"

#include <fnmatch.h>

#define CONFIG "config.json"
#define PART "-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]"

enum { PART_BYTES = sizeof "-00001-of-00002.gguf" - 1 };

static bool matches(const char *pattern, const char *name) {
    return !fnmatch(pattern, name, FNM_EXTMATCH | FNM_CASEFOLD);
}

/* The start of a file's name that says which model it is of. */
typedef struct owner {
    size_t length; /* 0 if it is of none, as a family's card is */
    enum { FOLDER, PARTS, ONE_FILE } kind;
} owner;

static owner owner_of(const file_set *files, const char *name) {
    size_t folder = SIZE_MAX, length = strlen(name);
    for (size_t i = 0; i < files->count; i++) {
        const char *other = files->items[i].name;
        size_t start = strrchr(other, '/') ? (size_t)(strrchr(other, '/') + 1 - other) : 0;
        if (!is(other + start, CONFIG))
            continue;
        folder = strncmp(name, other, start) ? folder : MIN(folder, start);
    }
    if (folder != SIZE_MAX)
        return (owner){folder, FOLDER};
    if (matches("?*" PART ".gguf", name))
        return (owner){length - PART_BYTES, PARTS};
    bool is_whole = matches("*.@(gguf|safetensors)", name) && !matches("*" PART ".*", name);
    return (owner){is_whole ? length : 0, ONE_FILE};
}

static bool are_of_one_model(const file_set *files, const owner *owners, size_t a, size_t b) {
    return a == b || (owners[a].kind != ONE_FILE && owners[a].length == owners[b].length &&
                      !strncmp(files->items[a].name, files->items[b].name, owners[a].length));
}

/* Gives each file's owner and the first file of each model, and counts those. */
static size_t find_models(const file_set *files, owner *owners, size_t *firsts) {
    size_t count = 0;
    for (size_t i = 0; i < files->count; i++) {
        size_t model = 0;
        owners[i] = owner_of(files, files->items[i].name);
        while (model < count && !are_of_one_model(files, owners, firsts[model], i))
            model++;
        if (model == count && owners[i].length)
            firsts[count++] = i;
    }
    return count;
}

bool judged_are_several(const file_set *files) {
    owner owners[MAX_FILES];
    size_t firsts[MAX_FILES];
    return find_models(files, owners, firsts) > 1;
}

/* The files of one model, lent by the whole set, under their names within its folder. */
static file_set files_of(const file_set *files, const owner *owners, size_t first,
                         held_file *room) {
    file_set own = {.items = room};
    for (size_t i = first; i < files->count; i++) {
        if (!are_of_one_model(files, owners, first, i))
            continue;
        room[own.count] = files->items[i];
        room[own.count++].name += owners[i].kind == FOLDER ? owners[i].length : 0;
    }
    return own;
}

static bool open_each(judged *self, const file_set *files, const owner *owners,
                      const size_t *firsts, const qd_options *options, const qd_runner *runner,
                      qd_error *error) {
    held_file *room = allocated(calloc(files->count, sizeof *room), error);
    bool ok = room != NULL;
    for (size_t i = 0; ok && i < self->count; i++) {
        const owner *of = &owners[firsts[i]];
        file_set own = files_of(files, owners, firsts[i], room);
        char *name = strndup(files->items[firsts[i]].name, of->length - (of->kind == FOLDER));
        ok = allocated(name, error) &&
             (inputs_open(&self->opened[i], &own, options, runner, error) ||
              qd_fail(error, error->code, "model '%.200s': %s", name, error->detail));
        self->models[i] =
            (qd_named_checkpoint){name, self->opened[i].checkpoint, files_bytes(&own)};
    }
    free(room);
    return ok;
}

static bool is_tar(qd_source source) {
    enum { MAGIC_AT = 257 };
    char magic[sizeof "ustar"] = "";
    return source.size >= MAGIC_AT + sizeof magic &&
           qd_source_read(&source, MAGIC_AT, magic, sizeof magic - 1, &(qd_error){0}) &&
           is(magic, "ustar");
}

bool judged_open(judged *self, const file_set *files, const qd_options *options,
                 const qd_runner *runner, qd_error *error) {
    owner owners[MAX_FILES];
    size_t firsts[MAX_FILES], count = find_models(files, owners, firsts);
    if (count > QD_MAX_MEMBERS)
        return qd_fail(error, QD_TOO_LARGE, "there are %zu models, and one job judges up to %d",
                       count, QD_MAX_MEMBERS);
    count = MAX(count, 1);
    if (!(self->models = allocated(calloc(count, sizeof *self->models), error)) ||
        !(self->opened = allocated(calloc(count, sizeof *self->opened), error)))
        return false;
    self->count = count;
    if (count > 1)
        return open_each(self, files, owners, firsts, options, runner, error);
    bool ok = inputs_open(self->opened, files, options, runner, error);
    self->models->checkpoint = self->opened->checkpoint;
    return ok || (files->count == 1 && is_tar(files_at(files, 0).source) &&
                  qd_fail(error, error->code,
                          "%.400s. If this tar is a family, unpack it and give its files",
                          error->detail));
}

void judged_close(judged *self) {
    for (size_t i = 0; i < self->count; i++) {
        free((char *)self->models[i].name);
        inputs_close(&self->opened[i]);
    }
    free(self->models);
    free(self->opened);
}
