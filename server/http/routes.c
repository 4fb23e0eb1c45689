#include "http/routes.h"

static const route routes[] = {
    {"POST", "/quantize", submit_job, AT_ONCE, begin_quantize},
    {"POST", "/dequantize", submit_job, AT_ONCE, begin_dequantize},
    {"POST", "/calibrations", start_calibration, AS_COMPUTING, begin_batch},
    {"POST", "/calibrations/*", add_batch, AS_COMPUTING, begin_batch},
    {"GET", "/calibrations/*", get_calibration, AS_COMPUTING, NULL},
    {"DELETE", "/calibrations/*", delete_calibration, AS_CHORE, NULL},
    {"GET", "/jobs", list_jobs, AS_CHORE, NULL},
    {"GET", "/jobs/*", get_job, AS_CHORE, NULL},
    {"DELETE", "/jobs/*", delete_job, AS_CHORE, NULL},
    {"GET", "/jobs/*/result", get_result, AS_CHORE, NULL},
    {"GET", "/jobs/*/files/*", get_result_file, AS_CHORE, NULL},
    {"GET", "/jobs/*/tensors/*", get_tensor, AS_CHORE, NULL},
    {"GET", "/jobs/*/events", get_events, AS_CHORE, NULL},
    {"GET", "/schemes", get_schemes, AT_ONCE, NULL},
    {"GET", "/healthz", get_health, AT_ONCE, NULL},
    {"GET", "/readyz", get_readiness, AT_ONCE, NULL},
    {"GET", "/openapi.yaml", get_openapi, AT_ONCE, NULL},
};

static bool matches(const char *pattern, const char *path, request *self) {
    for (size_t found = 0; *pattern; pattern++) {
        size_t length = *pattern == '*' ? strcspn(path, "/") : *pattern == *path;
        if (length == 0 || length >= MOST_PARAMETER)
            return false;
        if (*pattern == '*')
            snprintf(self->parameters[found++], MOST_PARAMETER, "%.*s", (int)length, path);
        path += length;
    }
    return !*path || is(path, "/");
}

void route_request(request *self, const char *method, const char *path) {
    char allowed[64] = "";
    for (const route *r = routes; r < routes + COUNT(routes); r++) {
        if (!matches(r->path, path, self))
            continue;
        if (is(r->method, is(method, "HEAD") ? "GET" : method)) {
            self->route = r;
            return;
        }
        size_t used = strlen(allowed);
        snprintf(allowed + used, sizeof allowed - used, "%s%s", used ? ", " : "",
                 is(r->method, "GET") ? "GET, HEAD" : r->method);
    }
    qd_error error;
    if (*allowed)
        qd_fail(&error, METHOD_NOT_ALLOWED, "%.200s takes %s, not %.20s", path, allowed, method);
    else
        qd_fail(&error, NOT_FOUND, "there is no route %.200s; /openapi.yaml lists them", path);
    reply_error(self, &error);
    if (*allowed)
        reply_header(self, MHD_HTTP_HEADER_ALLOW, "%s", allowed);
}
