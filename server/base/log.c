#include "base/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <unistd.h>

#include "base/metrics.h"

enum { BUFFER_BYTES = 1 << 20, MAX_LINE = 8192 };
/* After a write, so that the next takes many lines. */
#define REST (10 * MILLISECOND)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t filled = PTHREAD_COND_INITIALIZER;
static char buffers[2][BUFFER_BYTES];
static size_t filling, used;
static bool started, stopping;
static pthread_t writer;

static void *write_lines(void *unused) {
    for (bool last = false; !last;) {
        pthread_mutex_lock(&lock);
        while (!used && !stopping)
            pthread_cond_wait(&filled, &lock);
        const char *lines = buffers[filling];
        size_t bytes = used;
        filling = !filling;
        used = 0;
        last = stopping;
        pthread_mutex_unlock(&lock);
        for (ssize_t done; bytes && (done = write(STDERR_FILENO, lines, bytes)) > 0; lines += done)
            bytes -= (size_t)done;
        pause_for(last ? 0 : REST);
    }
    return unused;
}

bool log_start(qd_error *error) {
    started = !pthread_create(&writer, NULL, write_lines, NULL);
    return started || qd_fail_memory(error);
}

void log_stop(void) {
    pthread_mutex_lock(&lock);
    stopping = true;
    pthread_cond_signal(&filled);
    pthread_mutex_unlock(&lock);
    for (moment end = steady_now() + 2 * SECOND;
         started && pthread_tryjoin_np(writer, NULL) && steady_now() < end;)
        pause_for(MILLISECOND);
}

void log_members(const char *event, const char *members, ...) {
    char line[MAX_LINE], *end = stpcpy(line, "{\"time\":\"");
    end = stpcpy(stpcpy(end, text_of_moment(now()).text), "\",\"event\":\"");
    end = stpcpy(stpcpy(end, event), "\"");
    size_t bytes = (size_t)(end - line);
    va_list rest;
    va_start(rest, members);
    bytes += (size_t)vsnprintf(end, sizeof line - bytes, members, rest);
    va_end(rest);
    pthread_mutex_lock(&lock);
    if (bytes < sizeof line && used + bytes + 2 <= BUFFER_BYTES) {
        memcpy(mempcpy(buffers[filling] + used, line, bytes), (char[]){'}', '\n'}, 2);
        used += bytes + 2;
        pthread_cond_signal(&filled);
    } else {
        metrics.dropped_lines++;
    }
    pthread_mutex_unlock(&lock);
}

void log_event(const char *event, json_t *fields) {
    char *text = json_to_text(fields);
    log_members(event, "%s%.*s", text ? "," : "", text ? (int)strlen(text) - 2 : 0,
                text ? text + 1 : "");
    free(text);
}

void log_error(const char *job, const qd_error *error) {
    log_event("error", json_pack("{ss* so}", "job", job, "detail", text_json(error->detail)));
}
