#include "jobs/report.h"

#include <math.h>

#include "jobs/scales.h"

/* More would make the JSON slower to get than the blob. */
enum { MOST_INLINE_SCALES = 16384 };

static json_t *finite_json(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

static json_t *dims_json(const uint64_t *dims, int rank) {
    json_t *list = json_array();
    for (int axis = 0; axis < rank; axis++)
        json_array_append_new(list, json_integer((json_int_t)dims[axis]));
    return list;
}

static json_t *sizes_json(const qd_tensor_info *t) {
    double size = (double)t->size_bytes, numel = (double)t->numel;
    return json_pack("{sI sI sI so so so}", "numel", (json_int_t)t->numel, "original_bytes",
                     (json_int_t)t->original_bytes, "size_bytes", (json_int_t)t->size_bytes,
                     "bits_per_weight", finite_json(8 * size / numel), "compression_ratio",
                     finite_json(4 * numel / size), "compression_ratio_vs_input",
                     finite_json((double)t->original_bytes / size));
}

static json_t *stats_json(const qd_stats *s) {
    return json_pack("{so so so so so}", "rmse", finite_json(s->rmse), "max_error",
                     finite_json(s->max_error), "mean_error", finite_json(s->mean_error), "sqnr_db",
                     finite_json(s->sqnr_db), "sparsity", finite_json(s->sparsity));
}

static json_t *tensor_json(const char *id, size_t index, const qd_tensor_info *t) {
    json_t *json =
        json_pack("{ss so ss ss si so* ss* so* so* ss* ss*}", "name", t->name, "shape",
                  dims_json(t->shape, t->rank), "original_dtype", t->original_dtype, "scheme",
                  t->scheme, "bits", t->bits, "symmetric",
                  t->granularity ? json_boolean(t->symmetric) : NULL, "granularity", t->granularity,
                  "axis", is(t->granularity, "channel") ? json_integer(t->axis) : NULL,
                  "group_size", t->group_size ? json_integer((json_int_t)t->group_size) : NULL,
                  "method", t->method, "storage", t->storage);
    json_object_update_new(json, sizes_json(t));
    json_object_update_new(
        json, json_pack("{so? so so*}", "stats", t->has_stats ? stats_json(&t->stats) : NULL, "url",
                        json_sprintf("/jobs/%s/tensors/%zu", id, index), "scales_shape",
                        t->scales_rank ? dims_json(t->scales_shape, t->scales_rank) : NULL));
    return json;
}

/* `result` is NULL where scales are not to be inline. */
static bool print_tensor(FILE *out, const char *id, size_t index, const qd_tensor_info *t,
                         const qd_checkpoint *result, qd_error *error) {
    char *text = allocated(json_to_text(tensor_json(id, index, t)), error);
    if (!text)
        return false;
    fwrite(text, 1, strlen(text) - 1, out);
    free(text);
    scale_printer printer;
    if (!t->scale_count || !result) {
        fputs(NO_SCALES, out);
        fputs(t->has_offsets ? ",\"offsets\":null}" : "}", out);
        return true;
    }
    bool ok = scale_printer_init(&printer, result, t->name, error);
    while (ok && !printer.done)
        ok = scale_printer_step(&printer, out, error);
    return ok;
}

static bool print_tensors(job *self, const qd_plan *plan, const qd_checkpoint *result,
                          qd_error *error) {
    size_t bytes;
    FILE *out = allocated(open_memstream(&self->outcome.tensors, &bytes), error);
    if (!out)
        return false;
    bool ok = true;
    for (size_t i = 0; ok && i < qd_plan_count(plan); i++) {
        qd_tensor_info info;
        qd_plan_tensor(plan, i, &info);
        fputs(i ? ",\n" : "[\n", out);
        ok = print_tensor(out, self->id, i, &info, result, error);
    }
    ok = ok && ((fputs("\n]", out) >= 0 && !ferror(out)) || qd_fail_memory(error));
    return (!fclose(out) || qd_fail_memory(error)) && ok;
}

static json_t *warnings_json(const qd_plan *plan) {
    json_t *list = json_array();
    const qd_warning *w;
    for (size_t i = 0; (w = qd_plan_warning(plan, i)); i++)
        json_array_append_new(list, json_pack("{ss so? so}", "code", w->code, "tensor",
                                              w->tensor ? text_json(w->tensor) : NULL, "detail",
                                              text_json(w->detail)));
    return list;
}

bool report_plan(job *self, const qd_plan *plan, qd_error *error) {
    outcome *o = &self->outcome;
    qd_tensor_info total = {0}, info;
    for (size_t i = 0; i < qd_plan_count(plan); i++) {
        qd_plan_tensor(plan, i, &info);
        total.numel += info.numel;
        total.original_bytes += info.original_bytes;
        total.size_bytes += info.size_bytes;
        total.scale_count += info.scale_count;
    }
    o->totals = sizes_json(&total);
    o->compression_ratio = json_real_value(json_object_get(o->totals, "compression_ratio"));
    if (json_object_set_new(o->totals, "warnings", warnings_json(plan)))
        return qd_fail_memory(error);

    qd_checkpoint *result = NULL;
    if (o->blob && self->order.operation == QD_QUANTIZE && total.scale_count &&
        total.scale_count <= MOST_INLINE_SCALES && !(result = open_result(o->blob, error)))
        return false;
    bool ok = print_tensors(self, plan, result, error);
    qd_checkpoint_free(result);
    return ok;
}
