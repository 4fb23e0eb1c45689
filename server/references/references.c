/* The table of reference kinds, and the walk from a URL to its files. Every file of several is
 * looked at before the large ones are fetched, so that a missing shard or too large a sum costs no
 * download, and a file that is replaced in the meantime is noticed. */
#include "references/references.h"

#include <strings.h>

#include "base/config.h"
#include "references/kind.h"

extern const reference_kind file_references, job_references, http_references, https_references,
    hf_references, s3_references;

static const reference_kind *const kinds[] = {&file_references,  &job_references, &http_references,
                                              &https_references, &hf_references,  &s3_references};

typedef struct walk {
    reference *reference;
    member *members; /* room for MAX_FILES */
    size_t count;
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
    return false;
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
        if (m < companions && r->folder && !want_companions(w, error))
            return false;
    }
    return true;
}

static int by_text(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* The config may name the weights, so the choice needs its text. */
static bool open_config(walk *w, listing *found, qd_error *error) {
    for (qd_file *file = found->items; file < found->items + found->count; file++) {
        if (!is(file->name, "config.json"))
            continue;
        if (!want(w, file->name, error) || !open_members(w, error))
            return false;
        file->source = files_at(w->reference->files, 0).source;
    }
    return true;
}

static bool want_chosen(walk *w, listing *found, qd_error *error) {
    if (!found->count) {
        qd_fail(error, QD_SOURCE_FAILED,
                "there is no such file with data in it, and no folder with files in it");
        return blame(w->reference, w->reference->name, error);
    }
    bool *wanted = allocated(calloc(found->count, sizeof *wanted), error);
    bool ok = wanted && open_config(w, found, error) &&
              qd_folder_select(found->items, found->count, wanted, error);
    for (size_t i = 0; ok && i < found->count; i++)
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
    ok = files_add_spool(w->reference->files, QD_LEFT_OUT_NAME, bytes, error) &&
         spool_append(bytes, text, strlen(text), error);
    free(text);
    return ok;
}

static bool open_folder(walk *w, qd_error *error) {
    reference *r = w->reference;
    char *folder = format_text("%s%s%s", r->folder, r->name, *r->name ? "/" : "");
    if (!allocated(folder, error))
        return false;
    free(r->folder);
    r->folder = folder;
    *r->name = '\0';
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

bool reference_open(const char *url, const char *viewer, extent wanted, file_set *files,
                    progress *watch, qd_error *error) {
    walk w = {reference_new(url, viewer, watch, error),
              .members = allocated(malloc(MAX_FILES * sizeof(member)), error)};
    bool ok = w.reference && w.members;
    if (ok) {
        w.reference->files = files;
        w.reference->in_ranges = wanted == HEADERS;
        ok = parse(w.reference, error) && open_file_or_folder(&w, error);
        *watch = w.reference->watch;
    }
    if (ok) /* a held file's first member is its name */
        qsort(files->items, files->count, sizeof *files->items, by_text);
    forget_members(&w);
    free(w.members);
    reference_release(w.reference);
    return ok;
}
