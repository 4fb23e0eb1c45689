/* /jobs/{id}/events: the job's JSON, without its tensors, as a server-sent event whenever it has
 * changed. The stream ends with the job. */
#include "http/exchange/stream.h"
#include "http/exchange/waiting.h"
#include "http/routes/routes.h"
#include "jobs/queue/queue.h"

#define INTERVAL (200 * MILLISECOND)
/* A comment this often keeps proxies from closing the stream, and finds a client that has left. */
#define KEEP_ALIVE (5 * SECOND)

typedef struct feed {
    request *request;
    char *latest;
    moment printed;
    bool rests;
} feed;

static flow print_event(void *context, FILE *out) {
    feed *f = context;
    const job *watched = f->request->job;
    bool finished = job_finished(watched);
    char *summary = f->rests && !finished ? NULL : job_summary(watched);
    bool changed = summary && !is(f->latest, summary);
    if (changed)
        fprintf(out, "data: %s\n\n", summary);
    if (summary) {
        free(f->latest);
        f->latest = summary;
    }
    if (finished)
        return FLOW_END;
    f->rests = changed;
    if (changed || steady_now() > f->printed + KEEP_ALIVE) {
        fputs(changed ? "" : ":\n\n", out);
        f->printed = steady_now();
        return FLOW_MORE;
    }
    if (waiting_add(f->request, steady_now() + INTERVAL))
        return FLOW_PAUSED;
    return job_finished(watched) ? print_event(context, out) : FLOW_END;
}

static void free_feed(void *context) {
    free(((feed *)context)->latest);
    free(context);
}

step get_events(request *self) {
    qd_error error;
    self->job = queue_find(self->parameters[0], self->owner, &error);
    feed *f = self->job ? allocated(malloc(sizeof *f), &error) : NULL;
    if (!f)
        return reply_error(self, &error);
    *f = (feed){.request = self};
    reply_stream(self, "text/event-stream", print_event, free_feed, f);
    reply_header(self, MHD_HTTP_HEADER_CACHE_CONTROL, "no-store");
    return REPLIED;
}
