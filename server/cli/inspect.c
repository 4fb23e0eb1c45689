#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/scratch.h"

/* Returns `object`, or frees it and returns NULL. */
static json_t *with_sizes(json_t *object, const qd_tensor_info *t) {
    double bits = 8 * (double)t->size_bytes / (double)t->numel;
    json_t *sizes = json_pack("{sI sI sI so?}", "numel", (json_int_t)t->numel, "original_bytes",
                              (json_int_t)t->original_bytes, "size_bytes",
                              (json_int_t)t->size_bytes, "bits_per_weight", json_real(bits));
    if (!json_object_update_new(object, sizes))
        return object;
    json_decref(object);
    return NULL;
}

static json_t *tensor_json(const qd_tensor_info *t) {
    json_t *shape = json_array();
    for (int axis = 0; axis < t->rank; axis++)
        json_array_append_new(shape, json_integer((json_int_t)t->shape[axis]));
    return with_sizes(
        json_pack("{so so ss ss si so* ss* so* so*}", "name", text_json(t->name), "shape", shape,
                  "original_dtype", t->original_dtype, "scheme", t->scheme, "bits", t->bits,
                  "symmetric", t->granularity ? json_boolean(t->symmetric) : NULL, "granularity",
                  t->granularity, "axis",
                  is(t->granularity, "channel") ? json_integer(t->axis) : NULL, "group_size",
                  t->group_size ? json_integer((json_int_t)t->group_size) : NULL),
        t);
}

static json_t *describe(const qd_checkpoint *checkpoint) {
    json_t *tensors = json_array();
    qd_tensor_info total = {0}, info;
    for (size_t i = 0; i < qd_checkpoint_count(checkpoint); i++) {
        qd_checkpoint_tensor(checkpoint, i, &info);
        total.numel += info.numel;
        total.original_bytes += info.original_bytes;
        total.size_bytes += info.size_bytes;
        if (json_array_append_new(tensors, tensor_json(&info))) {
            json_decref(tensors);
            return NULL;
        }
    }
    return with_sizes(json_pack("{so}", "tensors", tensors), &total);
}

json_t *run_inspect(arguments *given, qd_error *error) {
    bool opened = scratch_start(NULL, true, error) && inputs_gather(given, error);
    qd_checkpoint *checkpoint =
        opened ? files_open_checkpoint(&given->order.uploads[INPUT], NULL, error) : NULL;
    json_t *report = checkpoint ? allocated(describe(checkpoint), error) : NULL;
    qd_checkpoint_free(checkpoint);
    scratch_stop();
    return report;
}
