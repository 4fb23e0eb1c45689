/* /jobs/{id}/tensors/{index}: one tensor's JSON, with all of its scales. */
#include "http/routes.h"
#include "http/stream.h"
#include "jobs/scales.h"
#include "store/results.h"

typedef struct listing {
    request *request;
    char *next; /* text that is ready to be printed: at first, the tensor's JSON up to its scales */
    blob_reader *blob;
    qd_checkpoint *result;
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
    qd_checkpoint_free(l->result);
    blob_close(l->blob);
    free(l);
}

/* The list's first line is its bracket, and each later one a tensor and perhaps a comma. */
static char *tensor_line(const char *tensors, const char *index, qd_error *error) {
    char *end;
    const char *line = strchr(tensors, '\n');
    for (unsigned long long skip = strtoull(index, &end, 10); line && skip > 0; skip--)
        line = strchr(line + 1, '\n');
    if (*end || !line || line[1] != '{') {
        qd_fail(error, NOT_FOUND, "the job has no tensor %s; they are numbered from 0", index);
        return NULL;
    }
    size_t length = strcspn(line + 1, "\n");
    return allocated(strndup(line + 1, length - (line[length] == ',')), error);
}

static bool open_listing(listing *l, const stored_job *stored, const char *id, const char *index,
                         qd_error *error) {
    if (!stored->tensors)
        return stored_job_has_result(stored, id, error); /* which says why there are none */
    l->next = tensor_line(stored->tensors, index, error);
    if (!l->next)
        return false;
    char *omitted = strstr(l->next, "]" NO_SCALES); /* after a scales_shape, and outside any name */
    if (!omitted || !stored_job_has_result(stored, id, error) ||
        !strstr(stored->summary, "\"operation\":\"quantize\""))
        return true;
    json_t *tensor = allocated(json_loads(l->next, 0, NULL), error);
    omitted[1] = '\0';
    bool ok =
        tensor && (l->blob = blob_open(result_blob_name(id, stored->result).text, 0, error)) &&
        (l->result =
             qd_checkpoint_open(&(qd_file){"result", blob_source(l->blob)}, 1, NULL, error)) &&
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
    stored_job stored;
    bool ok = stored_job_load(&stored, self->parameters[0], self->owner, &error) &&
              open_listing(l, &stored, self->parameters[0], self->parameters[1], &error);
    stored_job_free(&stored);
    if (ok)
        return reply_stream(self, "application/json", print_listing, free_listing, l);
    free_listing(l);
    return reply_error(self, &error);
}
