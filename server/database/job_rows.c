#include "database/job_rows.h"

#include "database/old_jobs.h"
#include "database/url_files.h"

typedef struct visit {
    row_visitor call;
    void *context;
} visit;

static bool show_row(const sql_value *row, void *context, qd_error *error) {
    visit *v = context;
    char *summary = summary_with_groups(row[4].text);
    /* A request whose file is lost stays empty, and fails its own job alone. */
    char *request = is(row[5].text, "") ? url_file_read(OF_REQUEST, row[2].text, "", error) : NULL;
    v->call(&(job_row){.created = row[0].number,
                       .expires = row[1].number,
                       .id = row[2].text,
                       .status = row[3].text,
                       .summary = summary ? summary : row[4].text,
                       .request = request ? request : row[5].text,
                       .result = row[6].text,
                       .tensors = row[7].text,
                       .owner = row[8].text,
                       .crashes = row[9].number,
                       .idempotency = row[10].text,
                       .fingerprint = row[11].text,
                       .cost = row[12].number,
                       .memory = row[13].number,
                       .unwanted = row[15].number},
            v->context);
    free(summary);
    free(request);
    return true;
}

bool sql_visit_jobs(query q, row_visitor call, void *context, qd_error *error) {
    q.on_row = show_row;
    q.context = &(visit){call, context};
    return sql_run(&q, error);
}
