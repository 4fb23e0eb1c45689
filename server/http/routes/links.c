/* A browser sends no key when it saves a file by itself, so a link carries a ticket for that one
 * result instead. */
#include "database/links.h"

#include "blobs/results.h"
#include "http/routes/routes.h"

/* A link stays in the browser's list of downloads, so it must soon be worth nothing. */
#define LINK_LIFE (300 * SECOND)

step make_link(request *self) {
    const char *id = self->parameters[0];
    char ticket[ID_LENGTH + 1];
    result_link made = {.key_line = self->key_line};
    snprintf(made.job, sizeof made.job, "%.*s", ID_LENGTH, id);
    snprintf(made.owner, sizeof made.owner, "%s", self->owner);
    moment expires = now() + LINK_LIFE;
    blob_name name;
    qd_error error;
    if (!result_find(id, self->owner, &name, &error) || !make_id(ticket, &error) ||
        !link_add(ticket, &made, LINK_LIFE, &error))
        return reply_error(self, &error);
    return reply_json(self, MHD_HTTP_CREATED,
                      json_pack("{ss+ so}", "url", "/download?ticket=", ticket, "expires_at",
                                moment_json(expires)));
}

static step redeem(request *self) {
    enum { TICKET, FILE_NAME, ARGUMENTS };
    const char *values[ARGUMENTS];
    result_link found;
    qd_error error;
    if (!request_arguments(self, (const char *[]){"ticket", "file"}, values, ARGUMENTS, &error))
        return reply_error(self, &error);
    if (!link_find(values[TICKET] ? values[TICKET] : "", &found,
                   &error)) /* a stranger is not told the database's host */
        return reply_error(
            self,
            qd_error_is(&error, UNAVAILABLE)
                ? &(qd_error){UNAVAILABLE, "the job database cannot be reached; try again shortly"}
                : &error);
    self->owner = memcpy(self->order.owner, found.owner, sizeof found.owner);
    self->key_line = found.key_line;
    memcpy(self->parameters[0], found.job, sizeof found.job);
    if (!values[FILE_NAME])
        return get_result(self);
    /* The ticket is good for the whole result, and so for each of its files. */
    if (snprintf(self->parameters[1], MAX_PARAMETER, "%s", values[FILE_NAME]) >= MAX_PARAMETER)
        return reply_error(self,
                           &(qd_error){NOT_FOUND, "the result has no file of so long a name"});
    return get_result_file(self);
}

/* The route is open, but it is no health check. */
step follow_link(request *self) {
    qd_error error;
    return peer_admit(self->peer, &error) ? request_defer(self, BLOBS, redeem)
                                          : reply_error(self, &error);
}
