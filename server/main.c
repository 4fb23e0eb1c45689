#include <curl/curl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>

#include "base/config.h"
#include "base/disk.h"
#include "base/keys.h"
#include "base/log.h"
#include "base/machine.h"
#include "blobs/bucket.h"
#include "blobs/buffers.h"
#include "cli/cli.h"
#include "database/database.h"
#include "database/secrets.h"
#include "database/url_files.h"
#include "http/exchange/waiting.h"
#include "http/server.h"
#include "jobs/limits/memory.h"
#include "jobs/limits/quotas.h"
#include "jobs/queue/queue.h"
#include "jobs/queue/upkeep.h"
#include "jobs/reports/opened.h"
#include "jobs/reports/webhooks.h"
#include "references/cache.h"

enum { IDLE_MEMORY = 64 << 20 };

static bool prepare_process(qd_error *error) {
    struct rlimit files;
    if (!getrlimit(RLIMIT_NOFILE, &files)) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    /* Keeps each job's few megabytes of scratch from going back to the kernel between jobs. */
    mallopt(M_MMAP_THRESHOLD, 8 << 20);
    mallopt(M_TRIM_THRESHOLD, KEPT_HEAP);
    json_object_seed(0); /* or the first threads to use jansson would race to */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    return !curl_global_init(CURL_GLOBAL_DEFAULT) ||
           qd_fail(error, QD_IO_ERROR, "cannot start libcurl");
}

/* Returns the signals that stop the server. They are blocked, in every thread yet to start. */
static sigset_t block_stops(void) {
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    sigprocmask(SIG_BLOCK, &stops, NULL);
    return stops;
}

static bool start_folder(qd_error *error) {
    if (!folder_start(error))
        return false;
    cache_start(format_text("%s/cache/", config.data_dir));
    cache_evict(0);
    disk_start(cache_evict);
    return true;
}

/* malloc keeps what a job of many tensors has freed, unless it is told to give it back. */
static void return_memory(void) {
    opened_expire();
    buffers_trim();
    if (resident_memory() > IDLE_MEMORY)
        malloc_trim(0);
}

/* Returns whether there is more to do at once. */
static bool keep_up(void) {
    static moment next;
    bool more = database_maintain();
    more |= upkeep_step();
    if (steady_now() >= next) {
        next = steady_now() + SECOND / 2;
        disk_look();
        quotas_refresh(NULL);
        return_memory();
        webhooks_wake();
    }
    return more;
}

static bool serve(qd_error *error) {
    static listener on;
    sigset_t stops = block_stops();
    bool ok = log_start(error) && start_folder(error) && listener_open(&on, error) &&
              database_start(error) && url_files_sweep(error) && bucket_start(error) &&
              keys_start(listener_is_exposed(), own_secret, error) && quotas_start(error) &&
              webhooks_start(error) && queue_start(waiting_notify, error) && http_start(&on, error);
    /* Even a busy loop pauses, so that requests get the database. */
    for (struct timespec rest = timespec_of(SECOND); ok && sigtimedwait(&stops, NULL, &rest) < 0;)
        rest = timespec_of(keep_up() ? MILLISECOND / 5 : SECOND);
    if (ok)
        log_event("stopping", NULL);
    queue_stop();
    http_stop();
    webhooks_stop();
    bucket_stop();
    database_stop();
    log_stop();
    return ok;
}

static int fail(const qd_error *error, int status) {
    fprintf(stderr, "quantd: %s\n", error->detail);
    return status;
}

int main(int argc, char **argv) {
    qd_error error;
    if (!prepare_process(&error))
        return fail(&error, EXIT_FAILURE);
    if (argc > 1 && *argv[1] != '-' && !strstr(argv[1], "://"))
        return cli_run(argc, argv);
    for (int i = 1; i < argc; i++) {
        if (is(argv[i], "--help") || is(argv[i], "-h")) {
            config_print_help(stdout);
            return EXIT_SUCCESS;
        }
        if (is(argv[i], "--version")) {
            puts("quantd " QD_VERSION);
            return EXIT_SUCCESS;
        }
    }
    if (!config_load(argc, argv, &error))
        return fail(&error, EXIT_USAGE);
    bool ok = config.checks_health ? listener_probe(&error) : serve(&error);
    return ok ? EXIT_SUCCESS : fail(&error, EXIT_FAILURE);
}
