#include "exercise.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

/* A small file may rightly hold a large tensor. Past this, a run would only be slow. */
enum { MAX_BYTES = 1 << 18, MAX_MEMORY = 1 << 27, SCALES_AT_ONCE = 8 };

static void require(bool kept, const char *promise, const qd_error *error) {
    if (kept)
        return;
    fprintf(stderr, "Broken promise: %s. %s\n", promise, error->detail);
    abort();
}

bool explained(bool ok, const qd_error *error) {
    require(ok || (error->code && *error->detail), "a failure says why", error);
    require(ok || !qd_error_is(error, QD_OUT_OF_MEMORY), "memory is enough", error);
    return ok;
}

qd_options *options_of(qd_operation operation, const char *json) {
    qd_error error = {0};
    qd_options *options = qd_options_new(operation, NULL, &error);
    require(options && qd_options_set_json(options, json, &error), "options are valid", &error);
    return options;
}

static bool within_budget(void *spent, uint64_t bytes) {
    return (*(uint64_t *)spent += bytes) <= 4 * MAX_BYTES;
}

static bool write_counted(const qd_sink *sink, uint64_t offset, const void *data, size_t bytes,
                          qd_error *error) {
    (void)error;
    qd_list *result = sink->context;
    memcpy((char *)result->items + offset, data, bytes);
    result->count += bytes;
    return true;
}

static void run(qd_plan *plan, qd_operation operation) {
    qd_error error = {0};
    uint64_t bytes = qd_plan_bytes(plan);
    if (bytes > MAX_BYTES || qd_plan_work_bytes(plan) > MAX_BYTES)
        return;
    qd_list result = {qd_allocate(bytes, 1, &error)};
    qd_sink sink = {.write = write_counted, .context = &result};
    if (explained(qd_plan_run(plan, &sink, NULL, &error), &error)) {
        require(result.count >= bytes, "a run writes every byte", &error);
        qd_tensor_info info;
        for (size_t i = 0; i < qd_plan_count(plan); i++)
            qd_plan_tensor(plan, i, &info);
        qd_file file = {"result", qd_source_memory(result.items, bytes)};
        qd_options *options = options_of(QD_QUANTIZE, "{}");
        qd_checkpoint *opened = qd_checkpoint_open(&file, 1, options, &error);
        require(opened || operation == QD_DEQUANTIZE, "a result opens", &error);
        qd_checkpoint_free(opened);
        qd_options_free(options);
    }
    free(result.items);
}

void quantize(const qd_checkpoint *checkpoint, const qd_options *options, const qd_guides *guides) {
    qd_error error = {0};
    uint64_t spent = 0;
    qd_runner runner = {.advance = within_budget, .context = &spent};
    qd_plan *plan = qd_plan_quantize(checkpoint, options, guides, &runner, &error);
    if (explained(plan, &error))
        run(plan, QD_QUANTIZE);
    qd_plan_free(plan);
}

void quantize_on_text(const qd_checkpoint *checkpoint) {
    static const char ids[] = "\x93NUMPY\1\0\x36\0"
                              "{'descr':'|u1','fortran_order':False,'shape':(16,),} \n"
                              "\0\1\2\3\4\5\0\2\4\1\3\5\5\5\0\0";
    qd_error error = {0};
    /* Half of the ids calibrate, and the others are held out. */
    qd_options *options = options_of(QD_QUANTIZE, "{\"scheme\": \"q4_0\", \"format\": \"gguf\", "
                                                  "\"text\": \"ids\", \"tokens\": 8}");
    qd_text_job job = {.text = {"ids.npy", qd_source_memory(ids, sizeof ids - 1)},
                       .scratch_fd = memfd_create("scratch", 0),
                       .max_memory = MAX_MEMORY};
    qd_plan *plan = qd_plan_quantize_on_text(checkpoint, options, &job, NULL, &error);
    if (explained(plan, &error))
        run(plan, QD_QUANTIZE);
    qd_plan_free(plan);
    close(job.scratch_fd);
    qd_options_free(options);
}

void dequantize(const qd_checkpoint *checkpoint, const qd_options *options) {
    qd_error error = {0};
    for (size_t i = 0; i < qd_checkpoint_count(checkpoint); i++) {
        qd_tensor_info info;
        qd_scale scales[SCALES_AT_ONCE];
        qd_checkpoint_tensor(checkpoint, i, &info);
        size_t count = QD_MIN(info.scale_count, SCALES_AT_ONCE);
        if (count)
            explained(qd_checkpoint_scales(checkpoint, i, info.scale_count - count, count, scales,
                                           &error),
                      &error);
    }
    qd_plan *plan = qd_plan_dequantize(checkpoint, options, &error);
    if (explained(plan, &error))
        run(plan, QD_DEQUANTIZE);
    qd_plan_free(plan);
}
