#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/scratch.h"
#include "jobs/reports/report.h"
#include "jobs/work/inputs.h"

json_t *run_inspect(arguments *given, qd_error *error) {
    inputs input = {0};
    bool opened = scratch_start(NULL, true, error) && inputs_gather(given, HEADERS, error) &&
                  inputs_open(&input, &given->order.uploads[INPUT], NULL, NULL, error);
    json_t *report = opened ? report_checkpoint(input.checkpoint, error) : NULL;
    inputs_close(&input);
    scratch_stop();
    return report;
}
