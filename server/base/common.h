/* What every part of the server needs: its error codes, the clock, ids, and text for JSON. */
#ifndef BASE_COMMON_H
#define BASE_COMMON_H

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "quantd.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* Beside those of quantd.h. */
#define FORBIDDEN_SOURCE "forbidden_source"
#define UNAUTHORIZED "unauthorized"
#define FORBIDDEN_ORIGIN "forbidden_origin"
#define IDEMPOTENCY_MISMATCH "idempotency_mismatch"
#define TOO_MANY_CONNECTIONS "too_many_connections"
#define CRASHED "crashed"
#define NOT_FOUND "not_found"
#define METHOD_NOT_ALLOWED "method_not_allowed"
#define NOT_READY "not_ready"
#define IN_USE "in_use"
#define RANGE_NOT_SATISFIABLE "range_not_satisfiable"
#define QUEUE_FULL "queue_full"
#define QUOTA_EXCEEDED "quota_exceeded"
#define RATE_LIMITED "rate_limited"
#define SHUTTING_DOWN "shutting_down"
#define DESTINATION_FAILED "destination_failed"
#define UNAVAILABLE "unavailable"
#define IN_DOUBT "in_doubt"
/* These two reach no client. */
#define CONFLICT "conflict"
#define LEASE_LOST "lease_lost"

/* Microseconds since 1970. */
typedef int64_t moment;
#define MILLISECOND ((moment)1000)
#define SECOND ((moment)1000000)

/* The date, for what is shown or stored. It leaps when someone sets the clock. */
moment now(void);
/* From a clock that nobody sets, for every deadline and span of time. */
moment steady_now(void);
/* The processor time that this thread has had. */
moment thread_time(void);
struct timespec timespec_of(moment time);
void pause_for(moment duration);
/* RFC 3339; as JSON, 0 is null. */
typedef struct moment_text {
    char text[32];
} moment_text;
moment_text text_of_moment(moment time);
json_t *moment_json(moment time);

/* 128 random bits, in hexadecimal. */
enum { ID_LENGTH = 32, MAX_REQUEST_ID = 64 };
bool make_id(char id[ID_LENGTH + 1], qd_error *error);
bool is_id(const char *text);

/* The first ID_LENGTH digits of a text's SHA-256. */
bool id_of_text(char id[ID_LENGTH + 1], const char *text, qd_error *error);
/* The same of a hash that has been made. */
void id_of_digest(char id[ID_LENGTH + 1], const unsigned char *digest);

/* Text that may hold anything. If it is not UTF-8, bytes past ASCII become question marks. */
json_t *text_json(const char *text);
/* Takes `json`, which may be NULL. Reals get the nine digits that identify an f32. */
char *json_to_text(json_t *json);

/* NULL when out of memory. */
char *format_text(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Makes each folder that a slash of `path` ends. */
bool make_folders(char *path, qd_error *error);
/* The file of a setting, without a byte order mark, and with LF for each CR LF or CR. The
 * caller frees it. */
char *read_text(const char *flag, const char *path, qd_error *error);

/* Writes a file for its owner alone, durably and all at once, by way of one whose name has this
 * ending too. It makes the folder. */
#define DRAFT_ENDING ".new"
bool write_text(const char *path, const char *text, qd_error *error);

/* All zero is empty. */
typedef struct text_list {
    char **items;
    size_t count;
} text_list;

/* Takes `item`, which is NULL for lack of memory. */
bool text_list_add(text_list *list, char *item);
void text_list_free(text_list *list);

static inline bool is(const char *text, const char *expected) {
    return text && !strcmp(text, expected);
}

/* Returns `object`, with an error if it is NULL. */
static inline void *allocated(void *object, qd_error *error) {
    if (!object)
        qd_fail_memory(error);
    return object;
}

#endif
