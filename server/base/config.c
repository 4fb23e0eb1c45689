#include "base/config.h"

#include <ctype.h>
#include <ini.h>
#include <math.h>
#include <netdb.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/cpus.h"
#include "base/services.h"
#include "base/url.h"

settings config;

/* A parser returns NULL, or what the value should have been. */
typedef const char *(*parser)(const char *text, void *target);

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

static const char *parse_size(const char *text, void *target) {
    static const unit units[] = {
        {"", 1},       {"B", 1},        {"K", 0x1p10},   {"M", 0x1p20},   {"G", 0x1p30},
        {"T", 0x1p40}, {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40},
        {"kB", 1e3},   {"MB", 1e6},     {"GB", 1e9},     {"TB", 1e12},    {0}};
    double value;
    if (!parse_quantity(text, units, &value) || value < 1)
        return "a size such as 512MiB or 2GB";
    *(uint64_t *)target = (uint64_t)value;
    return NULL;
}

static const char *parse_time(const char *text, void *target) {
    static const unit units[] = {{"", 1e6},     {"ms", 1e3},    {"s", 1e6}, {"m", 60e6},
                                 {"h", 3600e6}, {"d", 86400e6}, {0}};
    double value;
    if (!parse_quantity(text, units, &value))
        return "a time such as 90s, 30m, 24h or 7d";
    *(moment *)target = (moment)value;
    return NULL;
}

static const char *parse_timeout(const char *text, void *target) {
    return parse_time(text, target) || *(moment *)target < MILLISECOND
               ? "a time above zero, such as 500ms or 30s"
               : NULL;
}

static const char *parse_count(const char *text, void *target) {
    double value;
    if (!parse_quantity(text, (const unit[]){{"", 1}, {0}}, &value) || value < 1 ||
        value != floor(value))
        return "a whole number above zero";
    *(uint64_t *)target = (uint64_t)value;
    return NULL;
}

static const char *parse_threads(const char *text, void *target) {
    return parse_count(text, target) || *(uint64_t *)target > 1024 ? "a whole number from 1 to 1024"
                                                                   : NULL;
}

static const char *parse_path(const char *text, void *target) {
    char **path = target;
    const char *home = getenv("HOME"); /* no shell has expanded a file's text */
    free(*path);
    *path = home && !strncmp(text, "~/", 2) ? format_text("%s%s", home, text + 1) : strdup(text);
    return *path && *text ? NULL : "a path";
}

static const char *parse_folder(const char *text, void *target) {
    char *path = NULL;
    struct stat status;
    bool ok = !parse_path(text, &path) && !stat(path, &status) && S_ISDIR(status.st_mode) &&
              text_list_add(target, realpath(path, NULL));
    free(path);
    return ok ? NULL : "a folder that exists";
}

static const char *parse_address(const char *text, void *target) {
    const char *wanted = "HOST:PORT, such as 127.0.0.1:8080 or [::1]:8080";
    char host[256], port[8], extra;
    struct addrinfo *found, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    if (sscanf(text, "[%255[^]]]:%5[0-9]%c", host, port, &extra) != 2 &&
        sscanf(text, "%255[^:]:%5[0-9]%c", host, port, &extra) != 2)
        return wanted;
    if (strtol(port, NULL, 10) > UINT16_MAX || getaddrinfo(host, port, &hints, &found))
        return wanted;
    memcpy(target, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return NULL;
}

/* In the spelling that a URL's host will have. */
static const char *parse_host(const char *text, void *target) {
    char *url = strpbrk(text, "/@?#*,") ? NULL : format_text("http://%s", text);
    origin host;
    qd_error error;
    bool ok = url && url_origin(url, &host, &error) &&
              text_list_add(target, host.port_given ? format_text("%s:%s", host.host, host.port)
                                                    : strdup(host.host));
    free(url);
    return ok ? NULL : "HOST or HOST:PORT, such as models.internal or [::1]:9000";
}

static const char *parse_bucket(const char *text, void *target) {
    return *text && !text[strspn(text, NAME_CHARACTERS)] && text_list_add(target, strdup(text))
               ? NULL
               : "a bucket's name alone, such as models";
}

static const char *parse_isa(const char *text, void *target) {
    const char **isa = target;
    for (size_t i = 0; (*isa = qd_isa_name(i)); i++)
        if (!strcasecmp(text, *isa))
            return NULL;
    return "scalar, avx2, avx512 or neon, and one that this CPU runs";
}

typedef struct setting {
    const char *name, *value_name;
    parser parse;
    void *target;
    const char *fallback; /* NULL where it is worked out, or there is none */
    const char *help;
    const char *separators; /* of a setting that repeats, in its variable */
} setting;

static const setting table[] = {
    {"config", "FILE", parse_path, &config.file, .help = "an INI file of these settings"},
    {"listen", "HOST:PORT", parse_address, &config.listen, "127.0.0.1:8080",
     .help = "where to serve"},
    {"data-dir", "DIR", parse_path, &config.data_dir,
     .help = "for jobs and results ($XDG_STATE_HOME/quantd)"},
    {"workers", "N", parse_threads, &config.workers, .help = "jobs at once (the usable CPUs)"},
    {"threads", "N", parse_threads, &config.threads,
     .help = "compute threads in all (the usable CPUs)"},
    {"isa", "NAME", parse_isa, &config.isa, .help = "scalar, avx2, avx512 or neon (the best here)"},
    {"file-root", "DIR", parse_folder, &config.file_roots,
     .help = "a folder that file:// may read; repeats", .separators = ":"},
    {"allow-host", "HOST[:PORT]", parse_host, &config.allowed_hosts,
     .help = "a non-public host that references may reach; repeats", .separators = ", "},
    {"s3-bucket", "NAME", parse_bucket, &config.s3_buckets,
     .help = "a bucket that the AWS_* credentials serve; repeats", .separators = ", "},
    {"network-timeout", "TIME", parse_timeout, &config.network_timeout, "30s",
     .help = "how long a connection may stall"},
    {"max-upload", "SIZE", parse_size, &config.max_upload, "256GiB", .help = "the largest input"},
    {"max-queue", "N", parse_count, &config.max_queue, "10000", .help = "jobs that may wait"},
    {"max-disk", "SIZE", parse_size, &config.max_disk,
     .help = "for uploads and results (90% of what is free)"},
    {"result-ttl", "TIME", parse_time, &config.result_ttl, "24h",
     .help = "how long a finished job is kept"},
    {"drain-time", "TIME", parse_time, &config.drain_time, "5s",
     .help = "how long running jobs get at SIGTERM"},
};

/* In the order of reading: a setting belongs to the first layer that gives it. */
typedef enum layer { UNSET, FLAG, VARIABLE, FILE_KEY, FALLBACK } layer;

typedef struct loader {
    layer owners[COUNT(table)];
    qd_error *error;
    bool failed;
} loader;

/* `label` is the setting as the user wrote it. */
static bool apply(loader *l, const setting *s, layer from, const char *label, const char *text) {
    layer *owner = &l->owners[s - table];
    if (*owner != UNSET && *owner != from)
        return true;
    *owner = from;
    const char *wanted = s->parse(text, s->target);
    return !wanted ||
           qd_fail(l->error, QD_INVALID_OPTION, "%s must be %s, not '%s'", label, wanted, text);
}

static const setting *find(const char *name) {
    for (const setting *s = table; s < table + COUNT(table); s++) {
        size_t i = 0;
        while (name[i] && s->name[i] == (name[i] == '_' ? '-' : tolower((unsigned char)name[i])))
            i++;
        if (!name[i] && !s->name[i])
            return s;
    }
    return NULL;
}

static bool read_flags(loader *l, int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        char flag[64];
        const char *equals = strchrnul(argv[i], '=');
        snprintf(flag, sizeof flag, "%.*s", (int)(equals - argv[i]), argv[i]);
        const setting *s = strncmp(flag, "--", 2) ? NULL : find(flag + 2);
        if (!s)
            return qd_fail(l->error, QD_INVALID_OPTION, "there is no flag %s; see --help", flag);
        const char *text = *equals ? equals + 1 : argv[++i];
        if (!text)
            return qd_fail(l->error, QD_INVALID_OPTION, "%s needs a value: %s", flag,
                           s->value_name);
        if (!apply(l, s, FLAG, flag, text))
            return false;
    }
    return true;
}

/* Other QUANTD_* variables are left alone: Kubernetes sets several for a service of that name. */
static bool read_variable(loader *l, const setting *s) {
    char name[64], *rest;
    snprintf(name, sizeof name, "QUANTD_%s", s->name);
    for (char *at = name; *at; at++)
        *at = (char)(*at == '-' ? '_' : toupper((unsigned char)*at));
    const char *value = getenv(name), *separators = s->separators ? s->separators : "";
    char *copy = allocated(strdup(value ? value : ""), l->error);
    bool ok = copy != NULL;
    for (char *item = ok ? strtok_r(copy, separators, &rest) : NULL; ok && item;
         item = strtok_r(NULL, separators, &rest))
        ok = apply(l, s, VARIABLE, name, item);
    free(copy);
    return ok;
}

static int read_key(void *context, const char *section, const char *name, const char *value) {
    (void)section;
    loader *l = context;
    const setting *s = find(name);
    size_t length = strlen(value);
    bool quoted = length >= 2 && strchr("\"'", value[0]) && value[length - 1] == value[0];
    char *text = quoted ? strndup(value + 1, length - 2) : strdup(value);
    if (!l->failed)
        l->failed = !allocated(text, l->error) ||
                    !(s ? apply(l, s, FILE_KEY, name, text)
                        : qd_fail(l->error, QD_INVALID_OPTION, "there is no setting '%s'", name));
    free(text);
    return !l->failed;
}

static bool read_file(loader *l) {
    int line = ini_parse(config.file, read_key, l);
    if (line < 0) {
        qd_fail_errno(l->error, "read it");
        return qd_fail(l->error, QD_INVALID_OPTION, "--config %s: %s", config.file,
                       l->error->detail);
    }
    return line == 0 || qd_fail(l->error, QD_INVALID_OPTION, "%s, line %d: %s", config.file, line,
                                l->failed ? l->error->detail : "it is not of the form key = value");
}

static bool work_out_the_rest(qd_error *error) {
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    config.threads = config.threads ? config.threads : usable_cpus();
    config.workers = config.workers ? config.workers : usable_cpus();
    config.isa = config.isa ? config.isa : qd_isa_name(0);
    if (!config.data_dir && state && *state)
        config.data_dir = format_text("%s/quantd", state);
    else if (!config.data_dir && home)
        config.data_dir = format_text("%s/.local/state/quantd", home);
    return config.data_dir ||
           qd_fail(error, QD_INVALID_OPTION, "there is no HOME, so --data-dir is needed");
}

bool config_load(int argc, char **argv, qd_error *error) {
    loader l = {.error = error};
    bool ok = read_flags(&l, argc, argv);
    for (const setting *s = table; ok && s < table + COUNT(table); s++)
        ok = read_variable(&l, s);
    ok = ok && (!config.file || read_file(&l));
    for (const setting *s = table; ok && s < table + COUNT(table); s++)
        ok = !s->fallback || apply(&l, s, FALLBACK, s->name, s->fallback);
    return ok && work_out_the_rest(error) && services_load(error);
}

void config_print_help(FILE *out) {
    fputs("Usage: quantd [--setting VALUE]...\nServes quantization over HTTP.\n\n", out);
    for (const setting *s = table; s < table + COUNT(table); s++) {
        fprintf(out, "  --%s %-*s %s", s->name, 22 - (int)strlen(s->name), s->value_name, s->help);
        fprintf(out, s->fallback ? " (%s)\n" : "\n", s->fallback);
    }
    fputs("  --help, --version\n\nEach setting is also a variable (--data-dir is QUANTD_DATA_DIR) "
          "and a key in the\n"
          "--config file. A flag beats a variable, and a variable beats the file.\n",
          out);
}
