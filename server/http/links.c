/* A browser sends no key when it saves a file by itself, so a link carries a ticket for that one
 * result instead. */
#include <gnutls/gnutls.h>
#include <pthread.h>

#include "http/routes.h"
#include "store/results.h"

/* A link stays in the browser's list of downloads, so it must soon be worth nothing. */
#define LINK_LIFE (300 * SECOND)
enum { MOST_LINKS = 1024 }; /* past it, the oldest ends early */

typedef struct result_link {
    char ticket[ID_LENGTH + 1], job[ID_LENGTH + 1];
    const char *owner;
    int key_line;
    moment expires;
} result_link;

static result_link links[MOST_LINKS];
static size_t links_made;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

step make_link(request *self) {
    const char *id = self->parameters[0];
    result_link made = {
        .owner = self->owner, .key_line = self->key_line, .expires = now() + LINK_LIFE};
    stored_job stored;
    qd_error error;
    spool *blob = stored_job_load(&stored, id, self->owner, &error)
                      ? stored_job_open_result(&stored, id, &error)
                      : NULL;
    bool ok = blob && make_id(made.ticket, &error);
    spool_free(blob);
    stored_job_free(&stored);
    if (!ok)
        return reply_error(self, &error);
    memcpy(made.job, id, ID_LENGTH);
    pthread_mutex_lock(&lock);
    links[links_made++ % MOST_LINKS] = made;
    pthread_mutex_unlock(&lock);
    return reply_json(self, MHD_HTTP_CREATED,
                      json_pack("{ss+ so}", "url", "/download?ticket=", made.ticket, "expires_at",
                                moment_json(made.expires)));
}

/* All zero, and so expired, if there is none. */
static result_link find_link(const char *ticket) {
    result_link found = {0};
    if (!ticket || strlen(ticket) != ID_LENGTH)
        return found;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < MOST_LINKS; i++)
        if (!gnutls_memcmp(ticket, links[i].ticket, ID_LENGTH))
            found = links[i];
    pthread_mutex_unlock(&lock);
    return found;
}

step follow_link(request *self) {
    const char *ticket;
    qd_error error;
    /* The route is open, but it is no health check. */
    if (!peer_admit(self->peer, &error) ||
        !request_arguments(self, (const char *[]){"ticket"}, &ticket, 1, &error))
        return reply_error(self, &error);
    result_link found = find_link(ticket);
    if (found.expires < now())
        return reply_error(self, &(qd_error){NOT_FOUND, "the link is unknown or has expired; "
                                                        "POST /jobs/{id}/link makes another"});
    self->owner = found.owner;
    self->key_line = found.key_line;
    memcpy(self->parameters[0], found.job, sizeof found.job);
    return request_defer(self, CHORES, get_result);
}
