#include "cli/bar.h"
#include "cli/commands.h"
#include "cli/format.h"
#include "cli/inputs.h"
#include "cli/output.h"
#include "cli/paths.h"
#include "cli/publish.h"
#include "cli/scratch.h"
#include "jobs/work/work.h"
#include "references/destination.h"

/* Inline JSON may hold options beside its data, as the body of a request does. */
static bool read_inline_options(order *o, qd_error *error) {
    qd_file first = files_at(&o->uploads[INPUT], 0);
    size_t publishing = publish_count_options(o);
    if (o->uploads[INPUT].count == 1 &&
        qd_options_read_body(o->options, &first.source, error) == QD_BODY_INVALID)
        return false;
    if (publish_count_options(o) != publishing)
        return qd_fail(error, QD_INVALID_OPTION,
                       "the destination must come from the command line, not from IN");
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
    if (path)
        json_object_set_new(result, "path", text_json(path));
    return report;
}

json_t *run_job(arguments *given, qd_error *error) {
    order *o = &given->order;
    output out = {.kind = TO_FILE};
    job *made = NULL;
    char *written = NULL;
    bool publishes = given->output && is_url(given->output),
         saves = given->output && !publishes && !order_flag(o, "dry_run");
    extent wanted = order_reads_values(o) ? WHOLE : HEADERS;
    bool ok = (!publishes || publish_to(o, given->output, error)) &&
              (!saves || output_init(&out, given->output, o, error)) &&
              scratch_start(saves ? out.parent : NULL, !given->quiet, error) &&
              (!publishes ||
               destination_try(o->options, &(progress){.report = bar_show_download}, error)) &&
              inputs_gather(given, wanted, error) && read_inline_options(o, error) &&
              format_from_model(given, error) && inputs_add_base(o, wanted, error) &&
              (!saves || output_check(&out, o, error)) && (made = job_new(o, error));
    if (ok) {
        made->keeps_result = false;
        made->run->becomes_file = saves && out.kind != TO_FOLDER;
        bar_show_job(made);
        ok = work_on(made, error) &&
             (!made->outcome.blob || !saves || (written = output_write(&out, made, error)));
    }
    scratch_stop();
    json_t *report = ok ? report_of(made, written, error) : NULL;
    free(written);
    job_release(made);
    return report;
}
