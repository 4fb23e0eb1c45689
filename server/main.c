#include <curl/curl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>

#include "base/config.h"
#include "base/keys.h"
#include "base/log.h"
#include "cli/cli.h"
#include "http/server.h"
#include "http/waiting.h"
#include "jobs/dispatch.h"
#include "jobs/upkeep.h"
#include "jobs/webhooks.h"
#include "store/bucket.h"
#include "store/database.h"
#include "store/secrets.h"

static bool prepare_process(qd_error *error) {
    struct rlimit files;
    if (!getrlimit(RLIMIT_NOFILE, &files)) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    /* Keeps each job's few megabytes of scratch from going back to the kernel between jobs. */
    mallopt(M_MMAP_THRESHOLD, 8 << 20);
    mallopt(M_TRIM_THRESHOLD, 16 << 20);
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

static bool serve(qd_error *error) {
    static listener on;
    sigset_t stops = block_stops();
    bool ok = log_start(error) && folder_start(error) && listener_open(&on, error) &&
              database_start(error) && bucket_start(error) &&
              keys_start(listener_is_exposed(), own_secret, error) && webhooks_start(error) &&
              dispatch_start(waiting_notify, error) && http_start(&on, error);
    for (bool busy = false;
         ok && sigtimedwait(&stops, NULL, &(struct timespec){.tv_sec = !busy}) < 0;) {
        database_flush();
        busy = upkeep_step();
        webhooks_wake();
    }
    if (ok)
        log_event("stopping", NULL);
    dispatch_stop();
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
