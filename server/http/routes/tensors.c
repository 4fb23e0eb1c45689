/* /jobs/{id}/tensors/{index}: one tensor's JSON, with all of its scales. */
#include "http/exchange/stream.h"
#include "http/routes/routes.h"
#include "jobs/reports/opened.h"
#include "jobs/reports/scales.h"

typedef struct listing {
    request *request;
    char *next; /* text that is ready to be printed: at first, the tensor's JSON up to its scales */
    opened_job *job;
    const qd_checkpoint *result;
    scale_printer printer;
    bool broken;
} listing;

static void prepare_step(void *context) {
    listing *l = context;
    qd_error error;
    size_t bytes;
    FILE *out = open_memstream(&l->next, &bytes);
    l->broken = !out || !scale_printer_step(&l->printer, out, &error);
    l->broken |= out && fclose(out);
}

static flow print_listing(void *context, FILE *out) {
    listing *l = context;
    if (!l->next && !l->broken && request_aside(l->request, prepare_step, l))
        return FLOW_PAUSED;
    if (l->broken)
        return FLOW_BROKEN;
    fputs(l->next, out);
    free(l->next);
    l->next = NULL;
    return !l->result || l->printer.done ? FLOW_END : FLOW_MORE;
}

static void free_listing(void *context) {
    listing *l = context;
    free(l->next);
    opened_give_back(l->job);
    free(l);
}

static bool open_listing(listing *l, const char *index, qd_error *error) {
    if (!(l->next = opened_tensor(l->job, index, error)))
        return false;
    char *omitted = strstr(l->next, "]" NO_SCALES); /* after a scales_shape, and outside any name */
    if (!omitted || !opened_has_scales(l->job))
        return true;
    json_t *tensor = allocated(json_loads(l->next, 0, NULL), error);
    omitted[1] = '\0';
    bool ok = tensor &&
              (l->result = opened_result(l->job, json_object_get(tensor, "member"), error)) &&
              scale_printer_init(&l->printer, l->result,
                                 json_string_value(json_object_get(tensor, "name")), error);
    json_decref(tensor);
    return ok;
}

step get_tensor(request *self) {
    qd_error error;
    listing *l = allocated(calloc(1, sizeof *l), &error);
    if (!l)
        return reply_error(self, &error);
    l->request = self;
    if ((l->job = opened_take(self->parameters[0], self->owner, &error)) &&
        open_listing(l, self->parameters[1], &error))
        return reply_stream(self, "application/json", print_listing, free_listing, l);
    free_listing(l);
    return reply_error(self, &error);
}
