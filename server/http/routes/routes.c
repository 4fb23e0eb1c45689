#include "http/routes/routes.h"

#include "base/config.h"

static const route routes[] = {
    {"POST", "/quantize", submit_job, AT_ONCE, .begin = begin_quantize},
    {"POST", "/dequantize", submit_job, AT_ONCE, .begin = begin_dequantize},
    {"POST", "/evaluate", submit_job, AT_ONCE, .begin = begin_evaluate},
    {"POST", "/importance", submit_job, AT_ONCE, .begin = begin_importance},
    {"POST", "/calibrations", start_calibration, AS_COMPUTING, .begin = begin_batch},
    {"POST", "/calibrations/*", add_batch, AS_COMPUTING, .begin = begin_batch},
    {"GET", "/calibrations", list_calibrations, .runs = AS_CHORE},
    {"GET", "/calibrations/*", get_calibration, .runs = AS_COMPUTING},
    {"DELETE", "/calibrations/*", delete_calibration, .runs = AS_CHORE},
    {"GET", "/jobs", list_jobs, .runs = AS_CHORE},
    {"GET", "/jobs/*", get_job, .runs = AS_CHORE},
    {"DELETE", "/jobs/*", delete_job, .runs = WITH_BLOBS},
    {"GET", "/jobs/*/result", get_result, .runs = WITH_BLOBS},
    {"GET", "/jobs/*/files/*", get_result_file, .runs = WITH_BLOBS, .ends_in_path = true},
    {"GET", "/jobs/*/tensors/*", get_tensor, .runs = WITH_BLOBS},
    {"GET", "/jobs/*/events", get_events, .runs = AS_CHORE},
    {"POST", "/jobs/*/link", make_link, .runs = AS_CHORE},
    {"GET", "/download", follow_link, AT_ONCE, .open = true},
    {"GET", "/usage", get_usage, .runs = AS_CHORE},
    {"GET", "/schemes", get_schemes, .runs = AT_ONCE},
    {"GET", "/options", get_options, .runs = AT_ONCE},
    {"GET", "/metrics", get_metrics, .runs = AS_CHORE, .on_workers = true},
    {"GET", "/healthz", get_health, AT_ONCE, .open = true, .on_workers = true},
    {"GET", "/readyz", get_readiness, AT_ONCE, .open = true, .on_workers = true},
    {"GET", "/openapi.yaml", get_openapi, AT_ONCE, .open = true},
    {"GET", "/", get_page, AT_ONCE, .open = true},
    {"GET", "/web/*", get_web_file, AT_ONCE, .open = true},
};
_Static_assert(COUNT(routes) < MAX_ROUTES, "the metrics have a place for each, and one for none");

const route *route_at(size_t index) { return index < COUNT(routes) ? &routes[index] : NULL; }

static bool matches(const route *r, const char *path, request *self) {
    const char *pattern = r->path;
    for (size_t found = 0; *pattern; pattern++) {
        size_t length = *pattern == '*' ? strcspn(path, "/") : *pattern == *path;
        if (length && r->ends_in_path && is(pattern, "*"))
            length = strlen(path) - (path[strlen(path) - 1] == '/');
        if (length == 0 || length >= MAX_PARAMETER)
            return false;
        if (*pattern == '*')
            snprintf(self->parameters[found++], MAX_PARAMETER, "%.*s", (int)length, path);
        path += length;
    }
    return (!*path || is(path, "/")) && (r->on_workers || config.role & SERVES);
}

void route_request(request *self, const char *method, const char *path) {
    method = is(method, "HEAD") ? "GET" : method;
    for (const route *r = routes; !self->route && r < routes + COUNT(routes); r++)
        self->route = is(r->method, method) && matches(r, path, self) ? r : NULL;
}

step reply_no_route(request *self, const char *method, const char *path) {
    char allowed[64] = "";
    for (const route *r = routes; r < routes + COUNT(routes); r++) {
        if (!matches(r, path, self))
            continue;
        size_t used = strlen(allowed);
        snprintf(allowed + used, sizeof allowed - used, "%s%s", used ? ", " : "",
                 is(r->method, "GET") ? "GET, HEAD" : r->method);
    }
    qd_error error;
    if (*allowed)
        qd_fail(&error, METHOD_NOT_ALLOWED, "%.200s takes %s, not %.20s", path, allowed, method);
    else if (!(config.role & SERVES))
        qd_fail(&error, NOT_FOUND,
                "this replica has --role worker, and so only /healthz, /readyz and /metrics");
    else
        qd_fail(&error, NOT_FOUND, "there is no route %.200s; /openapi.yaml lists them", path);
    reply_error(self, &error);
    if (*allowed)
        reply_header(self, MHD_HTTP_HEADER_ALLOW, "%s", allowed);
    return REPLIED;
}
