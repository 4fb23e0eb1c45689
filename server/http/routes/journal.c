#include "http/routes/journal.h"

#include "base/log.h"
#include "base/services.h"

/* As nginx has it, for a client that left before it had its reply. */
enum { CLIENT_LEFT = 499 };
enum { LONGEST_ESCAPE = sizeof "\\u0000" };

route_counts request_counts[MAX_ROUTES];

static void copy_start(char *to, size_t room, const char *text) {
    *(char *)mempcpy(to, text, strnlen(text, room - 1)) = '\0';
}

void journal_begin(request *self, const char *method, const char *path) {
    const char *given = request_header(self, "X-Request-Id");
    size_t length = given ? strspn(given, NAME_CHARACTERS) : 0;
    qd_error ignored;
    if (length && length <= MAX_REQUEST_ID && !given[length])
        copy_start(self->id, sizeof self->id, given);
    else
        make_id(self->id, &ignored);
    copy_start(self->method, sizeof self->method,
               method[strspn(method, NAME_CHARACTERS)] ? "?" : method);
    copy_start(self->path, sizeof self->path, path);
    self->began = steady_now();
}

/* The query is left out: a URL in it may hold a secret. */
void journal_end(const request *self, bool whole) {
    unsigned status = whole || self->hangs_up ? self->status : CLIENT_LEFT;
    moment duration = steady_now() - self->began;
    route_counts *counts =
        &request_counts[self->route ? self->route - route_at(0) : MAX_ROUTES - 1];
    counts->route = self->route;
    counts->replies[status]++;
    histogram_add(&counts->durations, duration);

    char path[sizeof self->path * LONGEST_ESCAPE];
    json_t *text = text_json(self->path);
    size_t length = json_dumpb(text, path, sizeof path, JSON_ENCODE_ANY);
    json_decref(text);
    if (length)
        log_members("request",
                    ",\"request\":\"%s\",\"method\":\"%s\",\"path\":%.*s,\"status\":%u,\"key\":%d,"
                    "\"seconds\":" SECONDS_FORMAT "%s%s%s",
                    self->id, self->method, (int)length, path, status, self->key_line,
                    AS_SECONDS(duration), self->code ? ",\"code\":\"" : "",
                    self->code ? self->code : "", self->code ? "\"" : "");
}
