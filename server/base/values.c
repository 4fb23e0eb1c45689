#include "base/values.h"

#include <ctype.h>
#include <fnmatch.h>
#include <math.h>
#include <netdb.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/config.h"
#include "base/services.h"
#include "base/url.h"

typedef struct unit {
    const char *name;
    double factor;
} unit;

static bool parse_quantity(const char *text, const unit *units, double *value) {
    char *end;
    *value = strtod(text, &end);
    while (units->name && strcasecmp(end + strspn(end, " "), units->name) != 0)
        units++;
    *value *= units->factor;
    return isdigit((unsigned char)*text) && units->name && *value < 0x1p62;
}

const char *parse_size_or_zero(const char *text, void *target) {
    static const unit units[] = {
        {"", 1},       {"B", 1},        {"K", 0x1p10},   {"M", 0x1p20},   {"G", 0x1p30},
        {"T", 0x1p40}, {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40},
        {"kB", 1e3},   {"MB", 1e6},     {"GB", 1e9},     {"TB", 1e12},    {0}};
    double value;
    if (!parse_quantity(text, units, &value))
        return "a size such as 512MiB or 2GB, or 0";
    *(uint64_t *)target = (uint64_t)value;
    return NULL;
}

const char *parse_size(const char *text, void *target) {
    return parse_size_or_zero(text, target) || !*(uint64_t *)target ? "a size such as 512MiB or 2GB"
                                                                    : NULL;
}

const char *parse_time(const char *text, void *target) {
    static const unit units[] = {{"", 1e6},     {"ms", 1e3},    {"s", 1e6}, {"m", 60e6},
                                 {"h", 3600e6}, {"d", 86400e6}, {0}};
    double value;
    if (!parse_quantity(text, units, &value))
        return "a time such as 90s, 30m, 24h or 7d";
    *(moment *)target = (moment)value;
    return NULL;
}

const char *parse_timeout(const char *text, void *target) {
    return parse_time(text, target) || *(moment *)target < MILLISECOND
               ? "a time above zero, such as 500ms or 30s"
               : NULL;
}

/* A shorter one would run out in a database's ordinary pauses. */
const char *parse_lease(const char *text, void *target) {
    return parse_time(text, target) || *(moment *)target < 100 * MILLISECOND
               ? "a time of at least 100ms, such as 30s"
               : NULL;
}

const char *parse_count(const char *text, void *target) {
    double value;
    if (!parse_quantity(text, (const unit[]){{"", 1}, {0}}, &value) || value < 1 ||
        value != floor(value))
        return "a whole number above zero";
    *(uint64_t *)target = (uint64_t)value;
    return NULL;
}

const char *parse_threads(const char *text, void *target) {
    return parse_count(text, target) || *(uint64_t *)target > MAX_THREADS
               ? "a whole number from 1 to 1024"
               : NULL;
}

const char *parse_path(const char *text, void *target) {
    char **path = target;
    const char *home = getenv("HOME"); /* no shell has expanded a file's text */
    free(*path);
    *path = home && !strncmp(text, "~/", 2) ? format_text("%s%s", home, text + 1) : strdup(text);
    return *path && *text ? NULL : "a path";
}

/* Whoever uses it checks it: a message from here would quote it, with any password. One that came
 * from a secret's file often ends in a line break. */
const char *parse_url(const char *text, void *target) {
    char **url = target;
    size_t length = strlen(text += strspn(text, " \t"));
    while (length && isspace((unsigned char)text[length - 1]))
        length--;
    free(*url);
    *url = strndup(text, length);
    return *url && length ? NULL : "a URL";
}

const char *parse_role(const char *text, void *target) {
    static const char *const names[] = {
        [SERVES] = "api", [WORKS] = "worker", [SERVES | WORKS] = "all"};
    replica_role *role = target;
    for (*role = SERVES; *role < COUNT(names); ++*role)
        if (!strcasecmp(text, names[*role]))
            return NULL;
    return "api, worker or all";
}

const char *parse_folder(const char *text, void *target) {
    char *path = NULL;
    struct stat status;
    bool ok = !parse_path(text, &path) && !stat(path, &status) && S_ISDIR(status.st_mode) &&
              text_list_add(target, realpath(path, NULL));
    free(path);
    return ok ? NULL : "a folder that exists";
}

const char *parse_address(const char *text, void *target) {
    const char *wanted = "HOST:PORT, such as 127.0.0.1:8080 or [::1]:8080";
    char host[256] = "", port[8], extra;
    struct addrinfo *found, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    if (sscanf(text, "[%255[^]]]:%5[0-9]%c", host, port, &extra) != 2 &&
        sscanf(text, "%255[^:]:%5[0-9]%c", host, port, &extra) != 2)
        return wanted;
    if (strtol(port, NULL, 10) > UINT16_MAX || getaddrinfo(host, port, &hints, &found))
        return wanted;
    listen_address *at = target;
    memcpy(&at->address, found->ai_addr, found->ai_addrlen);
    memcpy(at->name, host, sizeof host);
    freeaddrinfo(found);
    return NULL;
}

/* In the spelling that a URL's host will have. */
const char *parse_host(const char *text, void *target) {
    char *url = strpbrk(text, "/@?#*,") ? NULL : format_text("http://%s", text);
    origin host;
    qd_error error;
    bool ok = url && url_origin(url, &host, &error) &&
              text_list_add(target, host.port_given ? format_text("%s:%s", host.host, host.port)
                                                    : strdup(host.host));
    free(url);
    return ok ? NULL : "HOST or HOST:PORT, such as models.internal or [::1]:9000";
}

const char *parse_bucket(const char *text, void *target) {
    return *text && !text[strspn(text, NAME_CHARACTERS)] && text_list_add(target, strdup(text))
               ? NULL
               : "a bucket's name alone, such as models";
}

const char *parse_repositories(const char *text, void *target) {
    bool ok = !fnmatch("+([-._[:alnum:]])?(/+([-._[:alnum:]]))", text, FNM_EXTMATCH);
    return ok && text_list_add(target, strdup(text))
               ? NULL
               : "an owner or a repository on the Hub, such as acme or acme/model-GGUF";
}

const char *parse_isa(const char *text, void *target) {
    const char **isa = target;
    for (size_t i = 0; (*isa = qd_isa_name(i)); i++)
        if (!strcasecmp(text, *isa))
            return NULL;
    return "scalar, avx2, avx512 or neon, and one that this CPU runs";
}

const char *parse_switch(const char *text, void *target) {
    *(bool *)target = !strcasecmp(text, "true") || is(text, "1");
    return *(bool *)target || !strcasecmp(text, "false") || is(text, "0") ? NULL : "true or false";
}

char *ini_value(const char *text) {
    const char *quote = *text && strchr("\"'", *text) ? strchr(text + 1, *text) : NULL;
    const char *end = quote ? quote : text;
    while (*end && !(*end == '#' && (end == text || isblank((unsigned char)end[-1]))))
        end++;
    while (end > text && isblank((unsigned char)end[-1]))
        end--;
    size_t quoted = quote && end[-1] == *text;
    return strndup(text + quoted, (size_t)(end - text) - 2 * quoted);
}
