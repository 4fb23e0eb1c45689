/* format=onnx: the graph that came in, with quantized weights. */
#include "core/warnings.h"
#include "export/onnx/nodes.h"

/* Mul broadcasts from this one on, and ONNX Runtime takes none before it. */
enum { MIN_OPSET = 7 };

static void release(void *graph) {
    qd_onnx_graph *g = graph;
    for (size_t i = 0; g->weights && i < g->given->tensors.count; i++)
        free(g->weights[i].nodes.items);
    free(g->weights);
    json_t *objects[] = {g->aliases,        g->readers,  g->activations,
                         g->dynamic_inputs, g->smoothed, g->names};
    for (size_t i = 0; i < QD_COUNT(objects); i++)
        json_decref(objects[i]);
    free(g->rounded.items);
    free(g->nodes.items);
    free(g->initializers.items);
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
                         .aliases = json_object(),
                         .readers = json_object(),
                         .activations = json_object(),
                         .dynamic_inputs = json_object(),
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
                           "tensor '%.200s' is from another file than the ONNX model; send the "
                           "model alone",
                           g->weights[i].stored->name);
    }
    if (g->onnx.model->n_training_info)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "the ONNX model is one for training; export it for inference");
    return g->opset >= MIN_OPSET ||
           qd_fail(error, QD_UNSUPPORTED_MODEL,
                   "the ONNX model has opset %" PRId64 ", and format=onnx needs 7 or later; "
                   "onnx.version_converter can raise it",
                   g->opset);
}

/* The plan gets the tensors that are not in memory, and those that may be quantized. */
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
        if (w->message->has_gap || qd_onnx_is_external(w->message) ||
            (w->stored->layout.shape.rank > 1 && w->stored->layout.dtype <= QD_BF16))
            ok = qd_checkpoint_add(own, w->stored->name, w->stored, error);
    }
    if (ok)
        own->onnx = &g->onnx;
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
                                  .prepare = prepare,
                                  .review = qd_onnx_review,
                                  .write = write_onnx};
