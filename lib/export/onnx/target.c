/* format=onnx: the graph that came in, with quantized weights. */
#include "core/warnings.h"
#include "export/onnx/nodes.h"
#include "tensor/lazy.h"

/* Mul broadcasts from this one on, and ONNX Runtime takes none before it. */
enum { MIN_OPSET = 7 };

static void release(void *graph) {
    qd_onnx_graph *g = graph;
    for (size_t i = 0; g->weights && i < g->given->tensors.count; i++)
        free(g->weights[i].nodes.items);
    free(g->weights);
    if (g->scope)
        qd_onnx_leave(g);
    json_t *objects[] = {g->readers, g->activations, g->smoothed, g->names};
    for (size_t i = 0; i < QD_COUNT(objects); i++)
        json_decref(objects[i]);
    free(g->rounded.items);
    qd_arena_free(&g->onnx.arena);
    free(g);
}

static bool note_listed(void *graph, void *message) {
    Qd__Tensor *tensor = message;
    if (tensor->has_listed)
        ((qd_onnx_graph *)graph)->weights[tensor->listed].message = tensor;
    return true;
}

static bool start(qd_onnx_graph *g, const qd_checkpoint *given, qd_error *error) {
    *g = (qd_onnx_graph){.given = given,
                         .opset = qd_onnx_opset(given->onnx->model),
                         .weights = qd_allocate(given->tensors.count, sizeof *g->weights, error),
                         .readers = json_object(),
                         .activations = json_object(),
                         .smoothed = json_object(),
                         .names = json_object()};
    if (!g->weights || !qd_onnx_copy(&g->onnx, given->onnx, error))
        return false;
    qd_onnx_each(g->onnx.model, &qd__tensor__descriptor, note_listed, g);
    qd_onnx_take_names(g);
    for (size_t i = 0; i < given->tensors.count; i++) {
        g->weights[i].stored = qd_tensor_at(given, i);
        if (!g->weights[i].message)
            return qd_fail(error, QD_UNSUPPORTED_MODEL,
                           "tensor '%.200s' is not part of the ONNX model; send the model alone",
                           g->weights[i].stored->name);
    }
    if (g->onnx.model->n_training_info)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "the ONNX model has a training graph; export it for inference");
    return g->opset >= MIN_OPSET ||
           qd_fail(error, QD_UNSUPPORTED_MODEL,
                   "the ONNX model has opset %" PRId64 ", and format=onnx needs 7 or later; "
                   "onnx.version_converter can raise it",
                   g->opset);
}

/* A scalar is a constant of the graph's arithmetic, and may be meant to be a NaN. */
static bool has_nan(const qd_tensor *tensor, bool *found, qd_error *error) {
    const qd_layout *layout = &tensor->layout;
    float values[256];
    uint64_t numel = layout->shape.rank && layout->dtype <= QD_BF16 ? layout->numel : 0;
    for (uint64_t at = 0; at < numel && !*found; at += QD_COUNT(values)) {
        size_t count = QD_MIN(QD_COUNT(values), numel - at);
        if (!qd_read_floats(tensor, at, count, values, error))
            return false;
        for (size_t i = 0; i < count; i++)
            *found |= isnan(values[i]);
    }
    return true;
}

/* The plan gets the tensors that are not in memory, those that may be quantized, and those that
 * its run must name. */
static bool prepare(const qd_checkpoint *given, qd_checkpoint **prepared, qd_error *error) {
    if (!given->onnx)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "format=onnx needs an .onnx file, whose graph says how the weights are "
                       "used; export the model first, as torch.onnx.export does");
    qd_checkpoint *own = *prepared = qd_checkpoint_new(error);
    qd_onnx_graph *g = own ? qd_checkpoint_own(own, calloc(1, sizeof *g), release, error) : NULL;
    bool ok = g && start(g, given, error) && qd_onnx_find_uses(g, error) &&
              qd_warn_all(&own->warnings, &given->warnings, error);
    for (size_t i = 0; ok && i < given->tensors.count; i++) {
        const qd_onnx_weight *w = &g->weights[i];
        bool is_planned = w->message->has_gap || qd_onnx_is_external(w->message) ||
                          (w->stored->layout.shape.rank > 1 && w->stored->layout.dtype <= QD_BF16);
        ok = has_nan(w->stored, &is_planned, error) &&
             (!is_planned || qd_checkpoint_add(own, w->stored->name, w->stored, error));
    }
    if (ok) {
        own->onnx = &g->onnx;
        own->held_bytes = given->held_bytes + g->onnx.used_bytes;
    }
    return ok;
}

static bool write_onnx(const qd_contents *contents, qd_image *image, qd_error *error) {
    qd_onnx_graph *g = qd_onnx_graph_of(contents->checkpoint);
    for (qd_placed *placed = contents->tensors; placed < contents->tensors + contents->count;
         placed++) {
        qd_onnx_weight *w = qd_onnx_weight_for(g, placed->input);
        w->placed = placed;
        if (!w->form)
            qd_onnx_leave_gap(&g->onnx, w->message, qd_layout_bytes(&placed->layout),
                              &placed->offsets[QD_CODES]);
    }
    qd_onnx_rewrite(g);
    return qd_onnx_place(&g->onnx, contents->external_data, contents->data_file, image, error);
}

const qd_target qd_onnx_target = {.name = "onnx",
                                  .extension = "onnx",
                                  .operations = QD_QUANTIZE,
                                  .unit = QD_GRAPH_NODES,
                                  .has_external_data = true,
                                  .prepare = prepare,
                                  .review = qd_onnx_review,
                                  .write = write_onnx};
