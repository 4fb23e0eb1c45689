/* Whether a repository and its branch exist, who can see them, and whether the token may write. */
#include <strings.h>

#include "base/config.h"
#include "net/hub/hub.h"

typedef enum visibility { MISSING, PRIVATE, PUBLIC } visibility;

static bool get(hub *self, char *url, qd_error *error) {
    return hub_send(self, url, HUB_JSON, NULL, error);
}

static char *url_of(const hub *self, const char *route) {
    return format_text("%s/api/models/%s%s", config.hf_endpoint, self->repository, route);
}

static const char *text_in(const json_t *object, const char *name) {
    return json_string_value(json_object_get(object, name));
}

/* A reply that does not say "private" counts as public. */
static visibility visibility_in(const json_t *info) {
    return json_is_true(json_object_get(info, "private")) ? PRIVATE : PUBLIC;
}

static bool look(hub *self, visibility *found, qd_error *error) {
    *found = MISSING;
    if (!get(self, url_of(self, ""), error))
        return self->client.status == 404;
    json_t *info = hub_reply(self, error);
    *found = visibility_in(info);
    json_decref(info);
    return info != NULL;
}

static bool allows(const hub *self, visibility found, qd_error *error) {
    return found != PUBLIC || self->may_be_public ||
           qd_fail(error, QD_INVALID_OPTION,
                   "%s is a public repository; set `public` to publish there, or name another",
                   self->repository);
}

static int owner_length(const hub *self) { return (int)strcspn(self->repository, "/"); }

static bool is_owner(const hub *self, const json_t *account) {
    const char *name = text_in(account, "name");
    size_t length = (size_t)owner_length(self);
    return name && strlen(name) == length && !strncasecmp(name, self->repository, length);
}

static bool has_scope(const hub *self, const json_t *token) {
    const json_t *scopes = json_object_get(json_object_get(token, "fineGrained"), "scoped");
    const json_t *scope, *right;
    size_t i, k;
    json_array_foreach (scopes, i, scope)
        json_array_foreach (json_object_get(scope, "permissions"), k, right)
            if (is(json_string_value(right), "repo.write") &&
                is_owner(self, json_object_get(scope, "entity")))
                return true;
    return false;
}

static bool is_writing_member(const hub *self, const json_t *user) {
    const json_t *org;
    size_t i;
    json_array_foreach (json_object_get(user, "orgs"), i, org)
        if (is_owner(self, org))
            return !is(text_in(org, "roleInOrg"), "read");
    return false;
}

/* Of another kind of token, such as OAuth's, only the attempt will tell. */
static bool may_create(const hub *self, const json_t *user) {
    const json_t *token = json_object_get(json_object_get(user, "auth"), "accessToken");
    const char *role = text_in(token, "role");
    if (is(role, "fineGrained"))
        return has_scope(self, token);
    if (is(role, "write"))
        return is_owner(self, user) || is_writing_member(self, user);
    return !is(role, "read");
}

static bool try_creating(hub *self, qd_error *error) {
    json_t *user = get(self, format_text("%s/api/whoami-v2", config.hf_endpoint), error)
                       ? hub_reply(self, error)
                       : NULL;
    bool ok = user && (may_create(self, user) ||
                       qd_fail(error, self->client.failure,
                               "the token finds no %s, and may not create it; give a token with "
                               "write access to the repositories of %.*s",
                               self->repository, owner_length(self), self->repository));
    json_decref(user);
    return ok;
}

static bool try_writing(hub *self, qd_error *error) {
    return get(self, url_of(self, "/auth-check/write"), error) ||
           (self->client.status == 403 &&
            qd_fail(error, error->code, "the token may not write to %s; give one with write access",
                    self->repository));
}

bool hub_try(hub *self, qd_error *error) {
    visibility found;
    return look(self, &found, error) &&
           (found == MISSING ? try_creating(self, error)
                             : try_writing(self, error) && allows(self, found, error));
}

/* Another job may create the same at the same time. */
static bool create(hub *self, char *url, json_t *body, qd_error *error) {
    return hub_post(self, url, HUB_JSON, body, error) || self->client.status == 409;
}

static bool create_repository(hub *self, qd_error *error) {
    return create(self, format_text("%s/api/repos/create", config.hf_endpoint),
                  json_pack("{ss# ss ss}", "organization", self->repository, owner_length(self),
                            "name", self->repository + owner_length(self) + 1, "visibility",
                            self->may_be_public ? "public" : "private"),
                  error);
}

char *hub_head(hub *self, qd_error *error) {
    json_t *info = get(self, hub_route(self, "revision"), error) ? hub_reply(self, error) : NULL;
    const char *commit = text_in(info, "sha");
    bool ok = info && allows(self, visibility_in(info), error) &&
              (commit || qd_fail(error, self->client.failure, "the Hub names no commit"));
    char *copy = ok && commit ? allocated(strdup(commit), error) : NULL;
    json_decref(info);
    return copy;
}

/* A new repository is looked at too, in case an endpoint ignores what was asked for. */
bool hub_prepare(hub *self, qd_error *error) {
    visibility found;
    if (!look(self, &found, error) ||
        (found == MISSING && !(create_repository(self, error) && look(self, &found, error))) ||
        !allows(self, found, error))
        return false;
    return get(self, hub_route(self, "revision"), error) ||
           (self->client.status == 404 &&
            create(self, hub_route(self, "branch"), json_object(), error));
}
