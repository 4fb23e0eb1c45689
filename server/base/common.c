#include "base/common.h"

#include <errno.h>
#include <fcntl.h>
#include <gnutls/crypto.h>
#include <libgen.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <unistd.h>

static moment time_of(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec / 1000;
}

moment now(void) { return time_of(CLOCK_REALTIME); }
moment steady_now(void) { return time_of(CLOCK_MONOTONIC); }
moment thread_time(void) { return time_of(CLOCK_THREAD_CPUTIME_ID); }

struct timespec timespec_of(moment time) {
    return (struct timespec){time / SECOND, time % SECOND * 1000};
}

void pause_for(moment duration) {
    struct timespec time = timespec_of(duration);
    nanosleep(&time, NULL);
}

moment_text text_of_moment(moment time) {
    struct tm parts;
    moment_text out;
    size_t length = strftime(out.text, sizeof out.text, "%FT%T.000Z",
                             gmtime_r(&(time_t){time / SECOND}, &parts));
    for (moment rest = time % SECOND / MILLISECOND; rest; rest /= 10)
        out.text[--length - 1] = (char)('0' + rest % 10);
    return out;
}

json_t *moment_json(moment time) {
    return time ? json_string(text_of_moment(time).text) : json_null();
}

void id_of_digest(char id[ID_LENGTH + 1], const unsigned char *digest) {
    gnutls_hex_encode(&(gnutls_datum_t){(void *)digest, ID_LENGTH / 2}, id,
                      &(size_t){ID_LENGTH + 1});
}

bool id_of_text(char id[ID_LENGTH + 1], const char *text, qd_error *error) {
    unsigned char digest[32];
    if (gnutls_hash_fast(GNUTLS_DIG_SHA256, text, strlen(text), digest))
        return qd_fail_memory(error);
    id_of_digest(id, digest);
    return true;
}

bool make_id(char id[ID_LENGTH + 1], qd_error *error) {
    unsigned char bits[ID_LENGTH / 2];
    if (gnutls_rnd(GNUTLS_RND_RANDOM, bits, sizeof bits))
        return qd_fail(error, QD_IO_ERROR, "the system gave no random bits");
    id_of_digest(id, bits);
    return true;
}

bool is_id(const char *text) {
    return strspn(text, "0123456789abcdef") == ID_LENGTH && !text[ID_LENGTH];
}

json_t *text_json(const char *text) {
    json_t *json = json_string(text);
    char *plain = json ? NULL : strdup(text);
    for (char *at = plain; at && *at; at++)
        if (*at & 0x80)
            *at = '?';
    json = json ? json : json_string(plain);
    free(plain);
    return json;
}

char *json_to_text(json_t *json) {
    char *text = json_dumps(json, JSON_COMPACT | JSON_REAL_PRECISION(9));
    json_decref(json);
    return text;
}

char *format_text(const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return length < 0 ? NULL : text;
}

bool make_folders(char *path, qd_error *error) {
    for (char *at = path + 1; *at; at++) {
        if (*at != '/')
            continue;
        *at = '\0';
        bool ok = !mkdir(path, 0700) || errno == EEXIST;
        *at = '/';
        if (!ok)
            return qd_fail_errno(error, "make it");
    }
    return true;
}

static void end_lines_with_lf(char *text) {
    char *to = text;
    for (const char *at = text + (strncmp(text, "\xEF\xBB\xBF", 3) ? 0 : 3); *at; at++)
        if (*at != '\r' || at[1] != '\n')
            *to++ = (char)(*at == '\r' ? '\n' : *at);
    *to = '\0';
}

char *read_text(const char *flag, const char *path, qd_error *error) {
    FILE *file = fopen(path, "re");
    char *text = NULL;
    size_t room = 0;
    ssize_t length = file ? getdelim(&text, &room, '\0', file) : -1;
    bool ok = (file && !ferror(file)) || qd_fail_errno(error, "read it");
    if (ok && length > 0 && !text[length - 1])
        ok = qd_fail(error, QD_INVALID_OPTION,
                     "it is not UTF-8 text, but UTF-16 or binary; save it as UTF-8");
    if (file)
        fclose(file);
    if (ok && length > 0) {
        end_lines_with_lf(text);
        return text;
    }
    free(text);
    if (ok)
        return allocated(strdup(""), error);
    qd_fail(error, QD_INVALID_OPTION, "%s %s: %s", flag, path, error->detail);
    return NULL;
}

static bool write_through_draft(char *draft, const char *path, const char *text) {
    int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool ok = fd >= 0 && dprintf(fd, "%s", text) >= 0 && !fsync(fd) && !rename(draft, path);
    int failure = errno;
    if (fd >= 0)
        close(fd);
    if (!ok)
        unlink(draft);
    int folder = ok ? open(dirname(draft), O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
    errno = failure;
    return ok;
}

bool write_text(const char *path, const char *text, qd_error *error) {
    char *draft = allocated(format_text("%s" DRAFT_ENDING, path), error);
    bool ok = draft && make_folders(draft, error) &&
              (write_through_draft(draft, path, text) ||
               qd_fail_errno(error, "keep a secret in the data folder"));
    free(draft);
    return ok;
}

bool text_list_add(text_list *list, char *item) {
    char **items = item ? reallocarray(list->items, list->count + 1, sizeof *items) : NULL;
    if (!items) {
        free(item);
        return false;
    }
    items[list->count++] = item;
    list->items = items;
    return true;
}

void text_list_free(text_list *list) {
    while (list->count)
        free(list->items[--list->count]);
    free(list->items);
    list->items = NULL;
}
