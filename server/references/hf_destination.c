/* hf://owner/name[@branch][/folder] as a destination: whose token writes, and which path each file
 * gets. The token that the server has for reading is never used. */
#include <fnmatch.h>
#include <strings.h>

#include "base/config.h"
#include "base/services.h"
#include "net/hub/hub.h"
#include "references/destination_kind.h"

/* The model card's name where the repository has a README.md of someone's own. */
#define SECOND_README "README.quantd.md"
/* What the library calls the parts of a split GGUF that is no member of a family. */
#define PART_STEM "model"
#define PART PART_STEM "-+([0-9])-of-+([0-9]).gguf"

enum { MAX_NAME = 96 };

typedef struct session {
    reference *parsed;
    hub hub;
} session;

static bool is_operators(const char *repository) {
    for (size_t i = 0; i < config.hf_destinations.count; i++) {
        const char *allowed = config.hf_destinations.items[i];
        size_t length = strlen(allowed);
        if (!strncasecmp(repository, allowed, length) &&
            (!repository[length] || repository[length] == '/'))
            return true;
    }
    return false;
}

static char *authorization_for(const destination *to, const char *repository, qd_error *error) {
    const char *token = qd_options_get(to->options, "destination_token", NULL);
    if (token)
        return bearer_header("`destination_token`", token, error);
    if (is_operators(repository))
        return bearer_header("--hf-write-token-file", config.hf_write_token, error);
    qd_fail(error, FORBIDDEN_SOURCE,
            "there is no token for writing to %.200s; give one as `destination_token`, or start "
            "the server with --hf-write-token-file and --hf-destination",
            repository);
    return NULL;
}

/* What the Hub would refuse only after the work. */
static bool is_writable(const reference *parsed, qd_error *error) {
    const char *name = strchr(parsed->repository, '/') + 1;
    if (!is(parsed->repository_type, HUB_MODELS))
        return qd_fail(error, QD_INVALID_OPTION, "it must be a model repository, hf://owner/name");
    if (strlen(name) > MAX_NAME || !fnmatch("@(-*|*[-.]|*--*|*..*|*.git)", name, FNM_EXTMATCH))
        return qd_fail(error, QD_INVALID_OPTION,
                       "the Hub allows no such name. It may have %d characters, no -- or .., no - "
                       "or . at either end, and no .git at its end",
                       MAX_NAME);
    if (hf_is_commit(parsed->revision))
        return qd_fail(error, QD_INVALID_OPTION, "a commit cannot be written to; name a branch");
    return (fnmatch("?(*/)?(.git)/*", parsed->folder, FNM_EXTMATCH) && !is(parsed->name, ".git")) ||
           qd_fail(error, QD_INVALID_OPTION, "no step of its folder may be empty or .git");
}

/* The session is to be closed either way. */
static bool open_session(session *self, const destination *to, const char *url, qd_error *error) {
    *self = (session){reference_new(url, "", NULL, error),
                      {{to->watch, DESTINATION_FAILED, .status = 0},
                       .may_be_public = is(qd_options_get(to->options, "public", NULL), "true")}};
    if (!self->parsed || !hf_references.parse(self->parsed, error) ||
        !is_writable(self->parsed, error))
        return false;
    self->hub.repository = self->parsed->repository;
    self->hub.branch = self->parsed->revision;
    return (self->hub.authorization = authorization_for(to, self->hub.repository, error)) != NULL;
}

static bool close_session(session *self, bool ok) {
    client_free(&self->hub.client);
    free(self->hub.authorization);
    reference_release(self->parsed);
    return ok;
}

static bool check_hf(const destination *to, qd_error *error) {
    session s;
    return close_session(&s, open_session(&s, to, to->url, error));
}

static bool try_hf(const destination *to, qd_error *error) {
    session s;
    return close_session(&s, open_session(&s, to, to->url, error) && hub_try(&s.hub, error));
}

static bool is_part(const char *file) { return !fnmatch(PART, file, FNM_EXTMATCH); }

static bool names_parts(const reference *parsed, const json_t *result) {
    const json_t *first = json_array_get(json_object_get(result, "files"), 0);
    return first && is_part(place_of(first).filename) && is(strrchr(parsed->name, '.'), ".gguf");
}

/* With the library's stem, the parts of one size would replace those of another. */
static char *name_on_hub(const destination *to, const json_t *result, const char *file,
                         qd_error *error) {
    if (!is_part(file))
        return allocated(strdup(file), error);
    session s;
    char *name = NULL;
    if (open_session(&s, to, to->url, error)) {
        const char *whole =
            names_parts(s.parsed, result) ? s.parsed->name : place_of(result).filename;
        name = allocated(format_text("%.*s%s", (int)(strrchr(whole, '.') - whole), whole,
                                     file + strlen(PART_STEM)),
                         error);
    }
    close_session(&s, true);
    return name;
}

/* A last step with the ending of a result of one file is that file's name. For a split GGUF it
 * names the parts, and so is no folder either. */
static char *target_on_hub(const destination *to, const json_t *result, qd_error *error) {
    session s;
    char *path = NULL, *url = NULL;
    if (open_session(&s, to, to->url, error)) {
        const reference *p = s.parsed;
        const char *name = json_object_get(result, "files") ? "" : place_of(result).filename;
        const char *ending = strrchr(name, '.');
        bool is_named = ending && is(strrchr(p->name, '.'), ending),
             on_main = is(p->revision, "main");
        const char *step = names_parts(p, result) ? "" : p->name;
        char *rest = allocated(
            format_text("%s%s%s", step, *step && !is_named ? "/" : "", is_named ? "" : name),
            error);
        if (rest && (path = url_escape_path(p->folder, rest, error)))
            url = allocated(format_text(HF_PREFIX "%s%s%s/%s", p->repository, on_main ? "" : "@",
                                        on_main ? "" : p->revision, path),
                            error);
        free(rest);
    }
    free(path);
    close_session(&s, true);
    return url;
}

/* A branch that is yet to be made will start with the files of main. */
static bool list_hf(const destination *to, reference *folder, listing *found, qd_error *error) {
    folder->client.failure = DESTINATION_FAILED;
    folder->pin = UNPINNABLE;
    if (!(folder->authorization = authorization_for(to, folder->repository, error)))
        return false;
    if (hf_references.list(folder, MAX_PAGES, found, error))
        return true;
    if (folder->client.status != 404)
        return false;
    if (!is(client_header(&folder->client, "X-Error-Code"), "RevisionNotFound"))
        return true;
    free(folder->revision);
    return (folder->revision = allocated(strdup("main"), error)) &&
           (hf_references.list(folder, MAX_PAGES, found, error) || folder->client.status == 404);
}

static bool set_path(session *self, hub_file *file, const char *name, qd_error *error) {
    free(file->path);
    file->path = format_text("%s%s", self->parsed->folder, name);
    return allocated(file->path, error);
}

static bool spare_readme(session *self, hub_file *card, qd_error *error) {
    bool is_foreign;
    return hub_is_foreign(&self->hub, card->path, &is_foreign, error) &&
           (!is_foreign || set_path(self, card, SECOND_README, error));
}

static bool copy_to_hub(const destination *to, const char *target, const spool *blob,
                        const json_t *result, qd_error *error) {
    const json_t *places = json_object_get(result, "files");
    size_t count = places ? json_array_size(places) : 1;
    session s;
    hub_file *files = open_session(&s, to, target, error) && hub_prepare(&s.hub, error)
                          ? allocated(calloc(count, sizeof *files), error)
                          : NULL;
    bool ok = files != NULL;
    for (size_t i = 0; ok && i < count; i++) {
        place file = place_of(places ? json_array_get(places, i) : result);
        files[i].bytes = excerpt_of(blob, file);
        to->watch->total_bytes += file.bytes;
        char *name = places ? name_on_hub(to, result, file.filename, error)
                            : allocated(strdup(s.parsed->name), error);
        ok = name && set_path(&s, &files[i], name, error);
        free(name);
    }
    ok = ok && hub_upload(&s.hub, files, count, error);
    /* Only now, since someone may have written a README.md while the weights were on their way. */
    size_t card = index_of_file(places, HUB_README);
    ok = ok && (card == json_array_size(places) || spare_readme(&s, &files[card], error)) &&
         hub_commit(&s.hub, files, count, error);
    for (size_t i = 0; files && i < count; i++)
        free(files[i].path);
    free(files);
    return close_session(&s, ok);
}

const destination_kind hf_destinations = {&hf_references, HUB_README,    check_hf,
                                          try_hf,         target_on_hub, list_hf,
                                          copy_to_hub,    name_on_hub,   .guards_models = true};
