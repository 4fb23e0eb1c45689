/* Writing to one branch of a model repository on the Hugging Face Hub at HF_ENDPOINT. */
#ifndef NET_HUB_HUB_H
#define NET_HUB_HUB_H

#include "net/client.h"

#define HUB_README "README.md"

typedef struct hub {
    client client;
    const char *repository; /* owner/name, which needs no escaping */
    const char *branch;     /* escaped */
    char *authorization;    /* a whole header line */
    bool may_be_public;
} hub;

typedef struct hub_file {
    char *path; /* in the repository */
    excerpt bytes;
    char oid[65]; /* its SHA-256 once it is in LFS storage; else empty */
} hub_file;

typedef enum hub_body { HUB_JSON, HUB_LFS_JSON, HUB_NDJSON, HUB_FORM } hub_body;

/* requests.c. The token goes only to the Hub's own origin, and no redirect is followed. */
/* The URL of an API route of the repository, with the branch after it; or NULL. */
char *hub_route(const hub *self, const char *route);
/* A GET if there is no body, and else a POST. Takes `url`, which is NULL for lack of memory. */
bool hub_send(hub *self, char *url, hub_body type, const excerpt *body, qd_error *error);
/* Takes `body` too. */
bool hub_post(hub *self, char *url, hub_body type, json_t *body, qd_error *error);
/* What the Hub said, for an error; or other words, if it has the token in it. */
const char *hub_quote(const hub *self, const char *said);
/* The latest reply, which must be JSON; or NULL. */
json_t *hub_reply(const hub *self, qd_error *error);

/* repository.c */
/* Whether the token may write there, and the repository is as private as it has to be. It changes
 * nothing. */
bool hub_try(hub *self, qd_error *error);
/* Creates the repository and the branch if they are missing. */
bool hub_prepare(hub *self, qd_error *error);
/* The branch's latest commit, to be freed. It fails if the repository has become public. */
char *hub_head(hub *self, qd_error *error);

/* lfs.c: uploads those of the files that the Hub wants in LFS storage, and sets their `oid`. */
bool hub_upload(hub *self, hub_file *files, size_t count, qd_error *error);

/* commit.c */
/* Whether the branch has this file, and something other than hub_commit() changed it last. */
bool hub_is_foreign(hub *self, const char *path, bool *is_foreign, qd_error *error);
/* Makes one commit of files that have been through hub_upload(). */
bool hub_commit(hub *self, const hub_file *files, size_t count, qd_error *error);

#endif
