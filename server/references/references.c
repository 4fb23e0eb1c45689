/* The table of reference kinds, and the walk from a URL to its files. Every file of several is
 * looked at before the large ones are fetched, so that a missing shard or too large a sum costs no
 * download, and a file that is replaced in the meantime is noticed. */
#include "references/references.h"
#include "references/bare_name.h"

#include <fnmatch.h>
#include <limits.h>
#include <strings.h>

#include "base/config.h"
#include "references/kind.h"

static const reference_kind *const kinds[] = {&file_references,  &job_references, &http_references,
                                              &https_references, &hf_references,  &s3_references};

typedef struct walk {
    reference *reference;
    member *members; /* room for MAX_FILES */
    size_t count;
    char *weights; /* the file that the URL names, if it stands for its folder */
} walk;

static const reference_kind *kind_of(const char *url) {
    for (size_t i = 0; i < COUNT(kinds); i++)
        if (!strncasecmp(url, kinds[i]->prefix, strlen(kinds[i]->prefix)))
            return kinds[i];
    return NULL;
}

json_t *reference_shown(const char *url) {
    const reference_kind *kind = kind_of(url);
    if (kind != &http_references && kind != &https_references)
        return text_json(url);
    char *text = url_shown(url);
    json_t *json = text_json(text ? text : kind->prefix);
    free(text);
    return json;
}

bool reference_is_remote(const char *url) {
    const reference_kind *kind = kind_of(url);
    return kind && (kind->send || (kind == &job_references && config.blob_store));
}

static bool parse(reference *self, qd_error *error) {
    self->kind = kind_of(self->url);
    if (self->kind)
        return self->kind->parse(self, error);
    qd_fail(error, QD_INVALID_OPTION,
            "a reference must begin with file://, http://, https://, hf://, s3:// or job://");
    return bare_name_hint(self->url, MODEL_REPOSITORY, error);
}

bool reference_check(const char *url, const char *viewer, qd_error *error) {
    reference *parsed = reference_new(url, viewer, NULL, error);
    bool ok = parsed && parse(parsed, error);
    reference_release(parsed);
    return ok;
}

/* Errors of the network name only a host. */
static bool blame(const reference *self, const char *name, qd_error *error) {
    if (!self->kind->send)
        return false;
    if (!is(name, self->name))
        qd_fail(error, error->code, "file '%.100s': %s", name, error->detail);
    json_t *shown = reference_shown(self->url);
    qd_fail(error, error->code, "%.180s: %s", shown ? json_string_value(shown) : "", error->detail);
    json_decref(shown);
    return false;
}

static bool add_member(walk *w, const char *name, qd_error *error) {
    if (w->count == MAX_FILES)
        return qd_fail(error, QD_TOO_LARGE, "a job may read at most %d files", MAX_FILES);
    w->members[w->count] = (member){strdup(name), .size = UNKNOWN_SIZE};
    return allocated(w->members[w->count++].name, error);
}

static bool is_member(const walk *w, const char *name) {
    for (size_t i = 0; i < w->count; i++)
        if (is(name, w->members[i].name))
            return true;
    return false;
}

static bool want(walk *w, const char *name, qd_error *error) {
    reference *r = w->reference;
    if (is_member(w, name))
        return true;
    return add_member(w, name, error) &&
           (!r->kind->send || member_look_ahead(r, &w->members[w->count - 1], error) ||
            blame(r, name, error));
}

static bool want_companions(walk *w, qd_error *error) {
    const file_set *files = w->reference->files;
    qd_file latest = files_at(files, files->count - 1);
    char *text = qd_file_companions(&latest, error);
    json_t *names = text ? allocated(json_loads(text, 0, NULL), error) : NULL;
    bool ok = names != NULL;
    for (size_t i = 0; ok && i < json_array_size(names); i++)
        ok = want(w, json_string_value(json_array_get(names, i)), error);
    json_decref(names);
    free(text);
    return ok;
}

static member *smallest_unopened(const walk *w) {
    member *found = NULL;
    for (member *m = w->members; m < w->members + w->count; m++)
        if (!m->opened && (!found || m->size < found->size))
            found = m;
    return found;
}

/* Only the members wanted so far may bring companions; those bring no more. */
static bool open_members(walk *w, qd_error *error) {
    reference *r = w->reference;
    const member *companions = w->members + w->count;
    for (member *m; (m = smallest_unopened(w));) {
        m->opened = true;
        if (!r->kind->open(r, m, error))
            return blame(r, m->name, error);
        if (m < companions && r->folder && !r->is_text && !want_companions(w, error))
            return false;
    }
    return true;
}

static int by_text(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* The config may name the weights, and DeepSpeed's `latest` names their subfolder. */
static bool guides_choice(const qd_file *file) {
    return is(file->name, "config.json") ||
           (is(file->name, "latest") && file->source.size <= PATH_MAX);
}

static bool open_guides(walk *w, listing *found, qd_error *error) {
    const file_set *files = w->reference->files;
    for (qd_file *file = found->items; file < found->items + found->count; file++) {
        if (!guides_choice(file))
            continue;
        if (!want(w, file->name, error) || !open_members(w, error))
            return false;
        file->source = files_at(files, files->count - 1).source;
    }
    return true;
}

typedef enum file_role { NO_WEIGHTS, WHOLE_WEIGHTS, ONE_SHARD } file_role;

/* The library would take it for a model if it were alone in a folder, or would miss its shards. */
static file_role role_of(const char *name) {
    bool wanted;
    qd_error why;
    return qd_folder_choose(&name, 1, &wanted, &why) ? WHOLE_WEIGHTS
           : qd_error_is(&why, QD_EMPTY_INPUT)       ? NO_WEIGHTS
                                                     : ONE_SHARD;
}

/* Weights that were named win over any others, so those move past the count that is returned. */
static size_t set_rivals_aside(const walk *w, listing *found) {
    if (!w->weights || role_of(w->weights) == ONE_SHARD)
        return found->count;
    size_t kept = 0;
    for (size_t i = 0; i < found->count; i++) {
        qd_file file = found->items[i];
        if (is(file.name, w->weights) || role_of(file.name) == NO_WEIGHTS) {
            memmove(found->items + kept + 1, found->items + kept, (i - kept) * sizeof file);
            found->items[kept++] = file;
        }
    }
    return kept;
}

static bool want_chosen(walk *w, listing *found, qd_error *error) {
    if (!found->count) {
        qd_fail(error, QD_SOURCE_FAILED,
                "there is no such file with data in it, and no folder with files in it");
        return blame(w->reference, w->reference->name, error);
    }
    bool *wanted = allocated(calloc(found->count, sizeof *wanted), error);
    size_t count = set_rivals_aside(w, found);
    bool ok = wanted && open_guides(w, found, error) &&
              qd_folder_select(found->items, count, wanted, error);
    for (size_t i = 0; ok && i < count; i++)
        ok = !wanted[i] || want(w, found->items[i].name, error);
    free(wanted);
    return ok;
}

/* The library never sees the files that were passed over, so it gets their names. */
static bool add_left_out(walk *w, const listing *found, qd_error *error) {
    json_t *names = json_array();
    bool ok = true;
    for (size_t i = 0; ok && i < found->count; i++)
        ok = is_member(w, found->items[i].name) ||
             !json_array_append_new(names, text_json(found->items[i].name)) ||
             qd_fail_memory(error);
    if (!ok || !json_array_size(names)) {
        json_decref(names);
        return ok;
    }
    char *text = allocated(json_to_text(json_pack("{so}", "files", names)), error);
    spool *bytes = text ? spool_new(strlen(text), error) : NULL;
    ok = text && files_add_spool(w->reference->files, QD_LEFT_OUT_NAME, bytes, error) &&
         spool_append(bytes, text, strlen(text), error);
    free(text);
    return ok;
}

/* The listing has told the sizes, which saves a request for each file. */
static bool open_texts(walk *w, qd_error *error) {
    reference *r = w->reference;
    listing found = {0};
    bool ok = listing_gather_text(&found, r, error) || blame(r, "", error);
    for (size_t i = 0; ok && i < found.count; i++)
        ok = add_member(w, found.items[i].name, error) &&
             (!r->kind->send ||
              member_set_size(r, &w->members[i], found.items[i].source.size, error));
    listing_free(&found);
    return ok && open_members(w, error);
}

static bool open_folder(walk *w, qd_error *error) {
    reference *r = w->reference;
    char *folder = format_text("%s%s%s", r->folder, r->name, *r->name ? "/" : "");
    if (!allocated(folder, error))
        return false;
    free(r->folder);
    r->folder = folder;
    *r->name = '\0';
    if (r->is_text)
        return open_texts(w, error);
    listing found = {0};
    bool ok = (listing_gather(&found, r, error) || blame(r, "", error)) &&
              want_chosen(w, &found, error) && open_members(w, error) &&
              add_left_out(w, &found, error);
    listing_free(&found);
    return ok;
}

static void forget_members(walk *w) {
    while (w->count)
        free(w->members[--w->count].name);
}

static bool open_file_or_folder(walk *w, qd_error *error) {
    reference *r = w->reference;
    if (*r->name) {
        if (add_member(w, r->name, error) && open_members(w, error))
            return true;
        if (r->files->count || !r->no_such_file || !r->kind->list)
            return false;
        forget_members(w);
    }
    return open_folder(w, error);
}

static bool open_text(walk *w, qd_error *error) {
    reference *r = w->reference;
    r->is_text = true;
    return open_file_or_folder(w, error) ||
           (r->kind == &hf_references && hf_hint_at_dataset(r, error));
}

/* The config that weights of this name are saved with, or NULL. */
static const char *config_for(const char *name) {
    static const struct {
        const char *glob, *config;
    } saves[] = {
        {"model*.safetensors", "config.json"},
        {"model*.safetensors.index*.json", "config.json"},
        {"pytorch_model*.bin", "config.json"},
        {"pytorch_model*.index*.json", "config.json"},
        {"adapter_model.*", "adapter_config.json"},
    };
    for (size_t i = 0; i < COUNT(saves); i++)
        if (!fnmatch(saves[i].glob, name, 0) && role_of(name) != NO_WEIGHTS)
            return saves[i].config;
    return NULL;
}

/* A folder that may not be listed counts as one without a config. */
static bool find_config(reference *r, const char *name, bool *found, qd_error *error) {
    listing top = {0};
    bool ok = r->kind->list(r, MAX_PAGES, &top, error);
    *found = ok && listing_has(&top, name) && listing_has(&top, r->name);
    listing_free(&top);
    return ok || !r->kind->send || r->client.status == 403 || r->client.status == 404 ||
           blame(r, r->name, error);
}

static bool open_model(walk *w, qd_error *error) {
    reference *r = w->reference;
    const char *config_name = r->kind->list ? config_for(r->name) : NULL;
    bool has_config = false;
    if (config_name && !find_config(r, config_name, &has_config, error))
        return false;
    if (!has_config)
        return open_file_or_folder(w, error);
    if (!(w->weights = allocated(strdup(r->name), error)))
        return false;
    *r->name = '\0';
    return open_folder(w, error) &&
           (is_member(w, w->weights) ||
            qd_fail(error, QD_UNSUPPORTED_MODEL,
                    "'%.200s' is no part of the model that its folder holds; name the folder, or "
                    "the index of this shard",
                    w->weights));
}

static bool note_folder(const reference *r, qd_error *error) {
    return !r->kind->folder_url || (r->files->origin = allocated(r->kind->folder_url(r), error));
}

static bool walk_from(const char *url, const char *viewer, extent wanted, file_set *files,
                      progress *watch, bool (*open)(walk *, qd_error *), qd_error *error) {
    walk w = {reference_new(url, viewer, watch, error),
              .members = allocated(malloc(MAX_FILES * sizeof(member)), error)};
    bool ok = w.reference && w.members;
    if (ok) {
        w.reference->files = files;
        w.reference->in_ranges = wanted == HEADERS;
        ok = parse(w.reference, error) && open(&w, error) && note_folder(w.reference, error);
        *watch = w.reference->watch;
    }
    if (ok) /* a held file's first member is its name */
        qsort(files->items, files->count, sizeof *files->items, by_text);
    forget_members(&w);
    free(w.members);
    free(w.weights);
    reference_release(w.reference);
    return ok;
}

bool reference_open(const char *url, const char *viewer, extent wanted, file_set *files,
                    progress *watch, qd_error *error) {
    return walk_from(url, viewer, wanted, files, watch, open_file_or_folder, error);
}

bool reference_open_model(const char *url, const char *viewer, extent wanted, file_set *files,
                          progress *watch, qd_error *error) {
    return walk_from(url, viewer, wanted, files, watch, open_model, error);
}

bool reference_open_text(const char *url, const char *viewer, file_set *files, progress *watch,
                         qd_error *error) {
    return walk_from(url, viewer, HEADERS, files, watch, open_text, error);
}
