/* The routes, and the handlers that the resources' files give them. */
#ifndef HTTP_ROUTES_H
#define HTTP_ROUTES_H

#include "http/exchange/request.h"

typedef struct route {
    const char *method, *path; /* a * stands for one step of the path */
    handler handle;
    enum { AT_ONCE, AS_CHORE, AS_COMPUTING, WITH_BLOBS } runs;
    /* With a body: called before it is read. */
    bool (*begin)(request *, qd_error *);
    bool open;         /* it needs no key, and is answered past --max-connections */
    bool on_workers;   /* a replica that only works has it too */
    bool ends_in_path; /* its last wildcard also matches slashes */
} route;

enum { DEFAULT_LIMIT = 100, MAX_LIMIT = 1000 }; /* of a page of a listing */

enum { MAX_ROUTES = 32 };
/* NULL past the last. */
const route *route_at(size_t index);

/* Sets the request's route, or leaves it NULL. */
void route_request(request *self, const char *method, const char *path);
step reply_no_route(request *self, const char *method, const char *path);

bool begin_quantize(request *self, qd_error *error);
bool begin_dequantize(request *self, qd_error *error);
bool begin_evaluate(request *self, qd_error *error);
bool begin_importance(request *self, qd_error *error);
step submit_job(request *self);

bool begin_batch(request *self, qd_error *error);
step start_calibration(request *self);
step add_batch(request *self);
step list_calibrations(request *self);
step get_calibration(request *self);
step delete_calibration(request *self);

step list_jobs(request *self);
step get_job(request *self);
step delete_job(request *self);
step get_result(request *self);
step get_result_file(request *self);
step get_tensor(request *self);
step get_events(request *self);

step get_usage(request *self);
step get_health(request *self);
step get_readiness(request *self);
step get_metrics(request *self);
step get_schemes(request *self);
step get_options(request *self);
step get_openapi(request *self);

step get_page(request *self);
step get_web_file(request *self);
step make_link(request *self);
step follow_link(request *self);

/* The JSON of the job that the request holds. */
step reply_job(request *self, unsigned status);

#endif
