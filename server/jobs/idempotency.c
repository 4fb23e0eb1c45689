#include "jobs/idempotency.h"

#include <gnutls/crypto.h>
#include <pthread.h>

#include "jobs/dispatch.h"
#include "store/database.h"

enum { BLOCK_BYTES = 64 << 10 };

/* A key that a thread is between looking up and writing down. */
typedef struct hold {
    const char *key;
    LIST_ENTRY(hold) link;
} hold;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t let_go = PTHREAD_COND_INITIALIZER;
static LIST_HEAD(, hold) holds;

static bool is_held(const char *key) {
    const hold *h = LIST_FIRST(&holds);
    while (h && !is(h->key, key))
        h = LIST_NEXT(h, link);
    return h != NULL;
}

static void take_hold(hold *mine) {
    pthread_mutex_lock(&lock);
    while (is_held(mine->key))
        pthread_cond_wait(&let_go, &lock);
    LIST_INSERT_HEAD(&holds, mine, link);
    pthread_mutex_unlock(&lock);
}

static void drop_hold(hold *mine) {
    pthread_mutex_lock(&lock);
    LIST_REMOVE(mine, link);
    pthread_cond_broadcast(&let_go);
    pthread_mutex_unlock(&lock);
}

static void hash_text(gnutls_hash_hd_t hash, const char *text) {
    gnutls_hash(hash, text, strlen(text) + 1);
}

static bool hash_file(gnutls_hash_hd_t hash, role r, qd_file file, qd_error *error) {
    char block[BLOCK_BYTES];
    hash_text(hash, role_names[r]);
    hash_text(hash, file.name);
    gnutls_hash(hash, &file.source.size, sizeof file.source.size);
    for (uint64_t at = 0; at < file.source.size; at += sizeof block) {
        size_t bytes = MIN(sizeof block, file.source.size - at);
        if (!qd_source_read(&file.source, at, block, bytes, error))
            return false;
        gnutls_hash(hash, block, bytes);
    }
    return true;
}

/* The order in which they came is no part of a request. */
static char *sorted_options(const order *o, qd_error *error) {
    char *text = qd_options_json(o->options, error);
    json_t *json = text ? json_loads(text, 0, NULL) : NULL;
    char *sorted = allocated(json_dumps(json, JSON_SORT_KEYS), error);
    json_decref(json);
    free(text);
    return sorted;
}

static bool hash_request(job *self, const char *key, qd_error *error) {
    const order *o = &self->order;
    unsigned char digest[32];
    gnutls_hash_hd_t hash;
    if (gnutls_hash_init(&hash, GNUTLS_DIG_SHA256))
        return qd_fail_memory(error);
    hash_text(hash, o->owner);
    hash_text(hash, key);
    gnutls_hash_output(hash, digest); /* which starts it anew */
    id_of_digest(self->idempotency, digest);

    char *options = sorted_options(o, error);
    bool ok = options != NULL;
    hash_text(hash, order_operation(o));
    hash_text(hash, ok ? options : "");
    free(options);
    for (role r = 0; r < ROLE_COUNT; r++)
        for (size_t i = 0; ok && i < o->uploads[r].count; i++)
            ok = hash_file(hash, r, files_at(&o->uploads[r], i), error);
    gnutls_hash_deinit(hash, digest);
    id_of_digest(self->fingerprint, digest);
    return ok;
}

typedef struct earlier {
    char id[ID_LENGTH + 1], fingerprint[ID_LENGTH + 1];
} earlier;

static void note_row(const job_row *row, void *context) {
    earlier *first = context;
    snprintf(first->id, sizeof first->id, "%s", row->id);
    snprintf(first->fingerprint, sizeof first->fingerprint, "%s", row->fingerprint);
}

static job *first_job(job *fresh, const earlier *first, qd_error *error) {
    if (!is(first->fingerprint, fresh->fingerprint)) {
        qd_fail(error, IDEMPOTENCY_MISMATCH,
                "this Idempotency-Key came with other options or other data, for job %s; use a new "
                "key for a new request",
                first->id);
        return NULL;
    }
    return dispatch_rejoin(fresh, first->id, error);
}

/* Another replica may write the key down between our look and our write. Then its job is the first.
 */
static job *find_or_submit(job *fresh, qd_error *error) {
    earlier first = {"", ""};
    if (!database_find_job(fresh->idempotency, note_row, &first, error))
        return NULL;
    if (!*first.id && order_check(&fresh->order, error) && dispatch_submit(fresh, error))
        return job_hold(fresh);
    if (!*first.id && qd_error_is(error, CONFLICT) &&
        database_find_job(fresh->idempotency, note_row, &first, error) && !*first.id)
        qd_fail(error, UNAVAILABLE, "another request had this Idempotency-Key just now; try again");
    return *first.id ? first_job(fresh, &first, error) : NULL;
}

job *submit_once(job *fresh, const char *key, qd_error *error) {
    job *answer = NULL;
    fresh->keeps_result = true; /* a blob too, to be given again */
    if (hash_request(fresh, key, error)) {
        hold mine = {.key = fresh->idempotency};
        take_hold(&mine);
        answer = find_or_submit(fresh, error);
        drop_hold(&mine);
    }
    job_release(fresh);
    return answer;
}
