#include "base/problem.h"

typedef struct problem {
    const char *code;
    unsigned status;
    const char *title;
} problem;

static const problem problems[] = {
    {QD_INVALID_OPTION, 400, "Invalid option"},
    {QD_INVALID_JSON, 400, "Invalid JSON"},
    {QD_MALFORMED_FILE, 400, "Malformed file"},
    {UNAUTHORIZED, 401, "Unauthorized"},
    {FORBIDDEN_ORIGIN, 403, "Forbidden origin"},
    {FORBIDDEN_SOURCE, 403, "Forbidden source"},
    {NOT_FOUND, 404, "Not found"},
    {METHOD_NOT_ALLOWED, 405, "Method not allowed"},
    {NOT_READY, 409, "Not ready"},
    {IN_USE, 409, "In use"},
    {QD_CANCELLED, 409, "Cancelled"},
    {QD_TOO_LARGE, 413, "Too large"},
    {QD_UNKNOWN_FORMAT, 415, "Unknown format"},
    {RANGE_NOT_SATISFIABLE, 416, "Range not satisfiable"},
    {QD_EMPTY_INPUT, 422, "Empty input"},
    {QD_DIMENSION_MISMATCH, 422, "Dimension mismatch"},
    {QD_GROUP_SIZE_MISMATCH, 422, "Group size mismatch"},
    {QD_INVALID_SCALE, 422, "Invalid scale"},
    {QD_NONFINITE_VALUE, 422, "Value is not finite"},
    {QD_OUT_OF_RANGE, 422, "Value out of range"},
    {QD_UNSUPPORTED_DTYPE, 422, "Unsupported dtype"},
    {QD_UNSUPPORTED_MODEL, 422, "Unsupported model"},
    {QD_OUTPUTS_DIFFER, 422, "The runtime would give other outputs"},
    {QD_WILL_NOT_LOAD, 422, "The runtime would not load the result"},
    {QD_MOSTLY_UNQUANTIZED, 422, "Most weights would stay unquantized"},
    {QD_HIGH_ERROR, 422, "High error"},
    {QD_LOSS_TOO_HIGH, 422, "Loss too high"},
    {QD_SCALE_UNDERFLOW, 422, "Scale underflow"},
    {QD_SCHEME_FALLBACK, 422, "Scheme does not fit"},
    {QD_UNMATCHED_PATTERN, 422, "Pattern matches nothing"},
    {QD_ALREADY_QUANTIZED, 422, "Already quantized"},
    {QD_MISSING_CALIBRATION, 422, "Missing calibration"},
    {QD_MISSING_IMPORTANCE, 422, "Missing importance"},
    {QD_SKIPPED_OBJECT, 422, "Skipped object"},
    {QD_ASSUMPTION, 422, "Input needs an assumption"},
    {QD_RUNTIME_LIMIT, 422, "Runtime has a limit"},
    {QD_SUSPECT_MODEL, 422, "Model looks incomplete"},
    {QD_LITTLE_TEXT, 422, "Little text"},
    {IDEMPOTENCY_MISMATCH, 422, "Idempotency-Key is in use"},
    {QUEUE_FULL, 429, "Queue full"},
    {QUOTA_EXCEEDED, 429, "Quota exceeded"},
    {RATE_LIMITED, 429, "Too many requests"},
    {CRASHED, 500, "Crashed"},
    {IN_DOUBT, 500, "In doubt"},
    {QD_SOURCE_FAILED, 502, "Source failed"},
    {DESTINATION_FAILED, 502, "Destination failed"},
    {TOO_MANY_CONNECTIONS, 503, "Too many connections"},
    {SHUTTING_DOWN, 503, "Shutting down"},
    {UNAVAILABLE, 503, "Unavailable"},
    {QD_OUT_OF_MEMORY, 503, "Out of memory"},
    {QD_DISK_FULL, 507, "Disk full"},
};

const qd_error shutting_down = {SHUTTING_DOWN, "the server is stopping; try again shortly"};
const qd_error job_cancelled = {QD_CANCELLED, "the job was cancelled"};

static problem problem_of(const qd_error *error) {
    for (size_t i = 0; i < COUNT(problems); i++)
        if (qd_error_is(error, problems[i].code))
            return problems[i];
    return (problem){error->code, 500, "Internal error"};
}

unsigned problem_status(const qd_error *error) { return problem_of(error).status; }

json_t *problem_json(const qd_error *error) {
    problem p = problem_of(error);
    return json_pack("{si ss ss so}", "status", p.status, "title", p.title, "code", p.code,
                     "detail", text_json(error->detail));
}

void problem_restore(const json_t *json, qd_error *error) {
    const char *code = "", *detail = "", *known = QD_IO_ERROR;
    json_unpack((json_t *)json, "{ss ss}", "code", &code, "detail", &detail);
    for (size_t i = 0; i < COUNT(problems); i++)
        known = is(code, problems[i].code) ? problems[i].code : known;
    qd_fail(error, known, "%s", detail);
}
