/* /metrics, in Prometheus's text format. */
#include <dirent.h>
#include <time.h>

#include "base/config.h"
#include "base/disk.h"
#include "base/machine.h"
#include "http/routes/journal.h"
#include "jobs/limits/quotas.h"
#include "jobs/queue/queue.h"
#include "jobs/reports/webhooks.h"

static void print_head(FILE *out, const char *name, const char *type, const char *help) {
    fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void label_route(char *labels, size_t room, size_t index) {
    const route *r = request_counts[index].route;
    snprintf(labels, room, "method=\"%s\",route=\"%s\"", r ? r->method : "", r ? r->path : "none");
}

static void print_requests(FILE *out) {
    const char *total = "quantd_http_requests_total",
               *durations = "quantd_http_request_duration_seconds";
    char labels[128];
    bool used[MAX_ROUTES] = {false};
    print_head(out, total, "counter", "Requests that have ended.");
    for (size_t i = 0; i < MAX_ROUTES; i++) {
        for (unsigned status = 0; status < STATUSES; status++) {
            uint64_t count = request_counts[i].replies[status];
            if (!count)
                continue;
            used[i] = true;
            label_route(labels, sizeof labels, i);
            fprintf(out, "%s{%s,status=\"%u\"} %" PRIu64 "\n", total, labels, status, count);
        }
    }
    print_head(out, durations, "histogram", "From the headers to the end of the reply.");
    for (size_t i = 0; i < MAX_ROUTES; i++) {
        label_route(labels, sizeof labels, i);
        if (used[i])
            histogram_print(&request_counts[i].durations, durations, labels, out);
    }
}

static void print_outcomes(FILE *out, const char *name, const char *help, const char *label,
                           const char *const *values, const counter counts[3]) {
    print_head(out, name, "counter", help);
    for (size_t i = 0; i < 3; i++)
        fprintf(out, "%s{%s=\"%s\"} %" PRIu64 "\n", name, label, values[i], (uint64_t)counts[i]);
}

static void print_durations(FILE *out, const char *name, const char *help,
                            const histogram *counts) {
    print_head(out, name, "histogram", help);
    histogram_print(counts, name, "", out);
}

static uint64_t queued_by(const account *a) { return queue_count_of(a->owner); }
static uint64_t stored_by(const account *a) { return a->stored; }
static uint64_t asked_by(const account *a) { return a->requests; }

static void print_by_key(FILE *out, const char *name, const char *help,
                         uint64_t (*figure)(const account *)) {
    print_head(out, name, strstr(name, "_total") ? "counter" : "gauge", help);
    for (size_t i = 0; account_at(i); i++)
        fprintf(out, "%s{key=\"%d\"} %" PRIu64 "\n", name, account_at(i)->key_line,
                figure(account_at(i)));
}

static void print_accounts(FILE *out) {
    const char *refusals = "quantd_key_refusals_total";
    qd_error ignored;
    quotas_read(NULL, &ignored);
    print_by_key(out, "quantd_key_jobs_queued", "Jobs of a key that wait.", queued_by);
    print_by_key(out, "quantd_key_stored_bytes", "What counts against --quota-bytes.", stored_by);
    print_by_key(out, "quantd_key_requests_total", "Requests with a key.", asked_by);
    print_head(out, refusals, "counter", "How often a key has met a quota.");
    for (size_t i = 0; account_at(i); i++)
        for (quota q = 0; q < QUOTA_COUNT; q++)
            fprintf(out, "%s{key=\"%d\",quota=\"%s\"} %" PRIu64 "\n", refusals,
                    account_at(i)->key_line, quota_names[q], (uint64_t)account_at(i)->refusals[q]);
}

static double open_files(void) {
    DIR *listing = opendir("/proc/self/fd");
    if (!listing)
        return 0;
    int count = -1; /* the listing's own */
    for (const struct dirent *entry; (entry = readdir(listing));)
        count += *entry->d_name != '.';
    closedir(listing);
    return count;
}

static void print_figures(FILE *out) {
    size_t queued, running;
    queue_count(&queued, &running);
    const struct {
        const char *name, *help;
        double value;
    } figures[] = {
        {"quantd_jobs_queued", "Jobs that wait for a worker.", (double)queued},
        {"quantd_jobs_running", "Jobs that compute or transfer.", (double)running},
        {"quantd_input_bytes_total", "Inputs of jobs that made a result.",
         (double)metrics.input_bytes},
        {"quantd_output_bytes_total", "Results of those jobs.", (double)metrics.output_bytes},
        {"quantd_disk_used_bytes", "What counts against --max-disk.", (double)disk_in_use()},
        {"quantd_disk_limit_bytes", "The value of --max-disk.", (double)disk_allowed()},
        {"quantd_cache_bytes", "Downloads that are kept.", (double)disk_evictable()},
        {"quantd_connections", "Open connections.", (double)connections_count()},
        {"quantd_slow_clients_total", "Connections dropped as slow or idle.",
         (double)metrics.slow_clients},
        {"quantd_dropped_log_lines_total", "Lines that the log's reader was too slow for.",
         (double)metrics.dropped_lines},
        {"process_cpu_seconds_total", "User and system time.", (double)clock() / CLOCKS_PER_SEC},
        {"process_resident_memory_bytes", "Resident memory.", (double)resident_memory()},
        {"process_open_fds", "Open file descriptors.", open_files()},
    };
    for (size_t i = 0; i < COUNT(figures); i++) {
        print_head(out, figures[i].name, strstr(figures[i].name, "_total") ? "counter" : "gauge",
                   figures[i].help);
        fprintf(out, "%s %.16g\n", figures[i].name, figures[i].value);
    }
}

step get_metrics(request *self) {
    char *text = NULL;
    size_t bytes;
    FILE *out = open_memstream(&text, &bytes);
    if (out) {
        print_head(out, "quantd_build_info", "gauge", "The version and the instruction set.");
        fprintf(out, "quantd_build_info{version=\"" QD_VERSION "\",isa=\"%s\"} 1\n", config.isa);
        print_requests(out);
        print_outcomes(out, "quantd_jobs_total", "Jobs that have ended.", "status",
                       status_names + SUCCEEDED, metrics.jobs);
        print_durations(out, "quantd_job_wait_seconds", "Time in the queue.", &metrics.queued);
        print_durations(out, "quantd_job_run_seconds", "Time with a worker.", &metrics.running);
        print_outcomes(out, "quantd_webhooks_total", "Attempts to deliver.", "outcome",
                       webhook_outcomes, metrics.webhooks);
        print_accounts(out);
        print_figures(out);
        fclose(out);
    }
    return reply(self, MHD_HTTP_OK, text_response(text),
                 "text/plain; version=0.0.4; charset=utf-8");
}
