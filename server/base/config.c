#include "base/config.h"

#include <ctype.h>
#include <ini.h>
#include <limits.h>

#include "base/machine.h"
#include "base/services.h"
#include "base/values.h"

settings config;

typedef struct setting {
    const char *name, *value_name; /* the second is empty for a flag that takes no value */
    parser *parse;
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
    {"database", "URL", parse_url, &config.database,
     .help = "postgres://..., for a cluster (SQLite in the data folder)"},
    {"blob-store", "URL", parse_url, &config.blob_store,
     .help = "s3://bucket/prefix, for uploads and results (the data folder)"},
    {"role", "NAME", parse_role, &config.role, "all", .help = "in a cluster: api, worker or all"},
    {"lease", "TIME", parse_lease, &config.lease, "30s",
     .help = "how long a silent replica keeps its jobs"},
    {"workers", "N", parse_threads, &config.workers, .help = "jobs at once (the usable CPUs)"},
    {"threads", "N", parse_threads, &config.threads,
     .help = "compute threads in all (the usable CPUs)"},
    {"isa", "NAME", parse_isa, &config.isa, .help = "scalar, avx2, avx512 or neon (the best here)"},
    {"api-keys-file", "FILE", parse_path, &config.api_keys_file,
     .help = "the keys that clients must give, one on each line"},
    {"no-auth", "", parse_switch, &config.no_auth, .help = "ask for no key, on any address"},
    {"tls-cert", "FILE", parse_path, &config.tls_cert, .help = "serve HTTPS with this PEM chain"},
    {"tls-key", "FILE", parse_path, &config.tls_key, .help = "and this PEM private key"},
    {"webhook-secret-file", "FILE", parse_path, &config.webhook_secret_file,
     .help = "signs webhooks (one is made in the data folder)"},
    {"file-root", "DIR", parse_folder, &config.file_roots,
     .help = "a folder that file:// may read; repeats", .separators = ":"},
    {"allow-host", "HOST[:PORT]", parse_host, &config.allowed_hosts,
     .help = "a non-public host for references and webhooks; repeats", .separators = ", "},
    {"s3-bucket", "NAME", parse_bucket, &config.s3_buckets,
     .help = "a bucket that the AWS_* credentials serve; repeats", .separators = ", "},
    {"hf-write-token-file", "FILE", parse_path, &config.hf_write_token_file,
     .help = "a Hugging Face token for hf:// destinations"},
    {"hf-destination", "OWNER[/NAME]", parse_repositories, &config.hf_destinations,
     .help = "where that token may write; repeats", .separators = ", "},
    {"network-timeout", "TIME", parse_timeout, &config.network_timeout, "30s",
     .help = "how long a connection may stall"},
    {"idle-timeout", "TIME", parse_timeout, &config.idle_timeout, "120s",
     .help = "how long a client may be idle or slow"},
    {"min-rate", "SIZE", parse_size, &config.min_rate, "16KiB",
     .help = "a transfer of less each second is slow"},
    {"max-connections", "N", parse_count, &config.max_connections, "4096",
     .help = "clients at once"},
    {"max-attempts", "N", parse_count, &config.max_attempts, "5",
     .help = "crashes that a running job may meet"},
    {"max-upload", "SIZE", parse_size, &config.max_upload, "256GiB", .help = "the largest input"},
    {"max-queue", "N", parse_count, &config.max_queue, "10000", .help = "jobs that may wait"},
    {"max-disk", "SIZE", parse_size, &config.max_disk,
     .help = "for all that is stored (90% of what is free)"},
    {"max-memory", "SIZE", parse_size, &config.max_memory,
     .help = "for all running jobs together (all but 256 MiB)"},
    {"max-cache", "SIZE", parse_size_or_zero, &config.max_cache, "50GiB",
     .help = "for downloads that are kept to use again; 0 for none"},
    {"quota-jobs", "N", parse_count, &config.quota_jobs,
     .help = "jobs that one key may have waiting (90% of --max-queue)"},
    {"quota-bytes", "SIZE", parse_size, &config.quota_bytes,
     .help = "what one key may store (90% of --max-disk)"},
    {"quota-rate", "N", parse_count, &config.quota_rate, "1000000",
     .help = "requests that one key may make in a second"},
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
        if (is(argv[i], "--health")) {
            config.checks_health = true;
            continue;
        }
        const char *equals = strchrnul(argv[i], '=');
        snprintf(flag, sizeof flag, "%.*s", (int)(equals - argv[i]), argv[i]);
        const setting *s = strncmp(flag, "--", 2) ? NULL : find(flag + 2);
        if (!s && strstr(argv[i], "://")) /* which may hold a password */
            return qd_fail(l->error, QD_INVALID_OPTION,
                           "%.*s is no flag, and a URL needs one before it; see --help",
                           (int)strcspn(flag, ":"), flag);
        if (!s)
            return qd_fail(l->error, QD_INVALID_OPTION, "there is no flag %s; see --help", flag);
        const char *text = *equals ? equals + 1 : *s->value_name ? argv[++i] : "true";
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
    char *text = ini_value(value);
    if (!l->failed)
        l->failed = !allocated(text, l->error) ||
                    !(s ? apply(l, s, FILE_KEY, name, text)
                        : qd_fail(l->error, QD_INVALID_OPTION, "there is no setting '%s'", name));
    free(text);
    return !l->failed;
}

static bool read_file(loader *l) {
    char *text = read_text("--config", config.file, l->error);
    if (!text)
        return false;
    /* By default, inih cuts a line after 200 bytes, and adds an indented one to the last value. */
    ini_use_stack = ini_allow_multiline = false;
    ini_max_line = ini_initial_alloc = (int)MIN(strlen(text) + 3, INT_MAX);
    int line = ini_parse_string(text, read_key, l);
    free(text);
    if (line < 0)
        return qd_fail_memory(l->error);
    return line == 0 || qd_fail(l->error, QD_INVALID_OPTION, "%s, line %d: %s", config.file, line,
                                l->failed ? l->error->detail : "it is not of the form key = value");
}

/* The rest is for the program itself and the buffers of uploads. */
static uint64_t memory_for_jobs(void) {
    uint64_t usable = usable_memory();
    return usable - MIN(usable / 4, 256 << 20);
}

static bool work_out_the_rest(qd_error *error) {
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    config.threads = config.threads ? config.threads : usable_cpus();
    config.workers = config.workers ? config.workers : MIN(usable_cpus(), MAX_THREADS);
    if (!config.max_memory) /* one that runs no jobs does not know what its workers have */
        config.max_memory = config.role & WORKS ? memory_for_jobs() : INT64_MAX;
    config.isa = config.isa ? config.isa : qd_isa_name(0);
    if (!config.data_dir && state && *state)
        config.data_dir = format_text("%s/quantd", state);
    else if (!config.data_dir && home)
        config.data_dir = format_text("%s/.local/state/quantd", home);
    if (config.database && !config.blob_store)
        return qd_fail(error, QD_INVALID_OPTION,
                       "--database needs --blob-store, so that all replicas see the same files");
    if (config.role != (SERVES | WORKS) && !config.database)
        return qd_fail(error, QD_INVALID_OPTION,
                       "--role needs --database, through which replicas share their jobs");
    if (!config.tls_cert != !config.tls_key)
        return qd_fail(error, QD_INVALID_OPTION, "--tls-cert and --tls-key go together");
    if (config.no_auth && config.api_keys_file)
        return qd_fail(error, QD_INVALID_OPTION, "--no-auth cannot go with --api-keys-file");
    return config.data_dir || config.checks_health ||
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
    fputs(
        "Usage: quantd [--setting VALUE]...\n"
        "       quantd quantize IN... -o OUT [--option VALUE]...\n"
        "       quantd dequantize IN... -o OUT [--option VALUE]...\n"
        "       quantd evaluate ORIGINAL... --quantized FILE --text FILE [--option VALUE]...\n"
        "       quantd calibrate IN... -o OUT --text FILE [--option VALUE]...\n"
        "       quantd inspect IN...\n"
        "Serves quantization over HTTP. The commands need no server; each has its own --help.\n\n",
        out);
    for (const setting *s = table; s < table + COUNT(table); s++) {
        fprintf(out, "  --%s %-*s %s", s->name, 24 - (int)strlen(s->name), s->value_name, s->help);
        fprintf(out, s->fallback ? " (%s)\n" : "\n", s->fallback);
    }
    fputs("  --health                    exit 0 if the server of these settings is up, else 1\n"
          "  --help, --version\n\nEach setting is also a variable (--data-dir is QUANTD_DATA_DIR) "
          "and a key in the\n"
          "--config file. A flag beats a variable, and a variable beats the file.\n",
          out);
}
