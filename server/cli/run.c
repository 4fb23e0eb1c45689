#include "blobs/results.h"
#include "cli/bar.h"
#include "cli/commands.h"
#include "cli/companions.h"
#include "cli/inputs.h"
#include "cli/output.h"
#include "cli/scratch.h"
#include "jobs/work/work.h"

/* Inline JSON may hold options beside its data, as the body of a request does. */
static bool read_inline_options(order *o, qd_error *error) {
    qd_file first = files_at(&o->uploads[INPUT], 0);
    if (o->uploads[INPUT].count == 1 &&
        qd_options_read_body(o->options, &first.source, error) == QD_BODY_INVALID)
        return false;
    return !order_refers(o) || qd_fail(error, QD_INVALID_OPTION,
                                       "`calibration`, `importance` and `text` must come from the "
                                       "command line, not from IN");
}

/* The job's JSON, without what only a server could answer for. */
static json_t *report_of(job *done, const char *path, qd_error *error) {
    static const char *const dropped[] = {"id",         "status",      "created_at",
                                          "started_at", "finished_at", "progress"};
    char *summary = job_summary_as(done, SUCCEEDED),
         *text = job_text(summary, done->outcome.tensors);
    json_t *report = allocated(text ? json_loads(text, 0, NULL) : NULL, error), *item;
    free(summary);
    free(text);
    for (size_t i = 0; i < COUNT(dropped); i++)
        json_object_del(report, dropped[i]);
    json_t *result = json_object_get(report, "result");
    size_t index;
    json_array_foreach (json_object_get(report, "tensors"), index, item)
        json_object_del(item, "url");
    json_array_foreach (json_object_get(result, "files"), index, item)
        json_object_del(item, "url");
    json_object_del(result, "url");
    json_object_del(result, "expires_at");
    const json_t *first = json_array_get(json_object_get(done->outcome.result, "files"), 0);
    char *part =
        path && output_is_split(&done->outcome) ? part_path(path, place_of(first).filename) : NULL;
    if (path)
        json_object_set_new(result, "path", text_json(part ? part : path));
    free(part);
    return report;
}

json_t *run_job(arguments *given, qd_error *error) {
    order *o = &given->order;
    output out = {.exists = false};
    job *made = NULL;
    extent wanted = order_reads_values(o) ? WHOLE : HEADERS;
    bool ok = (!given->output || output_init(&out, given->output, o->options, error)) &&
              scratch_start(given->output ? out.parent : NULL, !given->quiet, error) &&
              inputs_gather(given, wanted, error) && read_inline_options(o, error) &&
              inputs_add_base(o, wanted, error) &&
              (!given->output || output_check(&out, o, error)) && (made = job_new(o, error));
    if (ok) {
        made->keeps_result = false;
        made->run->becomes_file = !out.is_folder;
        bar_show_job(made);
        ok = work_on(made, error) &&
             (!made->outcome.blob || !given->output || output_write(&out, made, error));
    }
    scratch_stop();
    json_t *report = ok ? report_of(made, given->output, error) : NULL;
    job_release(made);
    return report;
}
