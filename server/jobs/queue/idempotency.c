#include "jobs/queue/idempotency.h"

#include <gnutls/crypto.h>

#include "base/holds.h"
#include "database/database.h"
#include "jobs/queue/queue.h"

enum { BLOCK_BYTES = 64 << 10 };

static void hash_text(gnutls_hash_hd_t hash, const char *text) {
    gnutls_hash(hash, text, strlen(text) + 1);
}

static bool hash_file(gnutls_hash_hd_t hash, file_kind r, qd_file file, qd_error *error) {
    char block[BLOCK_BYTES];
    hash_text(hash, file_kind_names[r]);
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

bool hash_request(const order *o, const char *key, const char *target,
                  char idempotency[ID_LENGTH + 1], char fingerprint[ID_LENGTH + 1],
                  qd_error *error) {
    unsigned char digest[32];
    gnutls_hash_hd_t hash;
    if (gnutls_hash_init(&hash, GNUTLS_DIG_SHA256))
        return qd_fail_memory(error);
    hash_text(hash, o->owner);
    hash_text(hash, key);
    gnutls_hash_output(hash, digest); /* which starts it anew */
    id_of_digest(idempotency, digest);

    char *options = sorted_options(o, error);
    bool ok = options != NULL;
    hash_text(hash, target);
    hash_text(hash, ok ? options : "");
    free(options);
    for (file_kind r = 0; r < FILE_KINDS; r++)
        for (size_t i = 0; ok && i < o->uploads[r].count; i++)
            ok = hash_file(hash, r, files_at(&o->uploads[r], i), error);
    gnutls_hash_deinit(hash, digest);
    id_of_digest(fingerprint, digest);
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
    return queue_rejoin(fresh, first->id, error);
}

/* Another replica may write the key down between our look and our write. Then its job is the first.
 */
static job *find_or_submit(job *fresh, qd_error *error) {
    earlier first = {"", ""};
    if (!database_find_job(fresh->idempotency, note_row, &first, error))
        return NULL;
    if (!*first.id && order_check(&fresh->order, error) && queue_submit(fresh, error))
        return job_hold(fresh);
    if (!*first.id && qd_error_is(error, CONFLICT) &&
        database_find_job(fresh->idempotency, note_row, &first, error) && !*first.id)
        qd_fail(error, UNAVAILABLE, "another request had this Idempotency-Key just now; try again");
    return *first.id ? first_job(fresh, &first, error) : NULL;
}

job *submit_once(job *fresh, const char *key, qd_error *error) {
    job *answer = NULL;
    fresh->keeps_result = true; /* a blob too, to be given again */
    if (hash_request(&fresh->order, key, order_operation(&fresh->order), fresh->idempotency,
                     fresh->fingerprint, error)) {
        hold mine; /* from looking the key up to writing it down */
        hold_take(&mine, fresh->idempotency);
        answer = find_or_submit(fresh, error);
        hold_drop(&mine);
    }
    job_release(fresh);
    return answer;
}
