#include "forward/network.h"

#include <assert.h>

#include "arch/check.h"
#include "arch/gguf_keys.h"
#include "arch/guess.h"
#include "core/portable_math.h"
#include "core/warnings.h"
#include "formats/folder/folder.h"
#include "formats/gguf/gguf.h"
#include "tensor/lazy.h"

/* ---- The model ---- */

static bool fail_undescribed(const qd_checkpoint *checkpoint, qd_error *error) {
    qd_text name = {0};
    if (!qd_pair_next_text(qd_gguf_architecture(checkpoint), &(size_t){0}, &name)) {
        if (!checkpoint->config)
            return qd_check_config(checkpoint, error) &&
                   qd_fail(error, QD_UNSUPPORTED_MODEL,
                           "only a model can be run on `text`: a folder with its config.json, or a "
                           "GGUF model");
        name.bytes =
            qd_class_name(checkpoint->config) ? qd_class_name(checkpoint->config) : "this model";
        name.length = strlen(name.bytes);
    }
    qd_fail(error, QD_UNSUPPORTED_MODEL, "quantd cannot run %.*s on `text`; it runs",
            (int)QD_MIN(name.length, 100), name.bytes);
    return qd_fail_with_types(false, error);
}

/* A tensor that the forward pass would not use means that the model computes something else. */
static bool check_all_used(const qd_network *n, qd_error *error) {
    for (size_t i = 0; i < n->model.checkpoint->tensors.count; i++) {
        const qd_tensor *tensor = qd_tensor_at(n->model.checkpoint, i);
        qd_standing standing = qd_standing_of(&n->model, &n->hp, tensor);
        bool is_stray = n->model.naming == QD_GGUF_NAMES
                            ? standing > QD_HARMLESS &&
                                  !qd_matches("@(" GGUF_ROPE_DIVISORS "|" GGUF_SHORT_DIVISORS
                                              "|" GGUF_LONG_DIVISORS "|" GGUF_CLASSIFIER ")",
                                              tensor->name)
                            : standing == QD_IN_LAYERS && !qd_usage_of(&n->model, tensor).spec;
        if (is_stray)
            return qd_fail(error, QD_UNSUPPORTED_MODEL,
                           "quantd cannot run a %s model that has a tensor '%.200s'",
                           n->model.arch->model_type, tensor->name);
        if (standing == QD_NEEDED && qd_dtypes[tensor->layout.dtype].kind != QD_FLOAT)
            return qd_fail(error, QD_UNSUPPORTED_DTYPE, "tensor '%.200s': quantd cannot decode %s",
                           tensor->name, qd_dtypes[tensor->layout.dtype].name);
    }
    return true;
}

static bool read_hparams(qd_network *n, qd_error *error) {
    if (n->model.naming == QD_GGUF_NAMES)
        return qd_read_gguf_hparams(&n->model, &n->hp, error);
    qd_list warnings = {0}; /* it is for an export to give these */
    bool ok = qd_read_sizes(&n->model, &n->hp, error) &&
              qd_read_behaviour(&n->model, &n->hp, &warnings, error);
    qd_warnings_free(&warnings);
    return ok;
}

bool qd_network_init(qd_network *n, const qd_checkpoint *checkpoint, qd_error *error) {
    *n = (qd_network){.model = qd_model_of(checkpoint)};
    if (!n->model.arch || n->model.arch->is_encoder)
        return fail_undescribed(checkpoint, error);
    if (!read_hparams(n, error) || !qd_check_shapes(&n->model, &n->hp, error) ||
        !check_all_used(n, error) || !qd_list_blocks(n->model.arch, &n->hp, &n->blocks, error))
        return false;
    n->embeddings = qd_embeddings(&n->model, &n->hp);
    n->output = qd_model_weight(&n->model, QD_OUTPUT, 0);
    if (!n->output && (n->model.naming == QD_GGUF_NAMES ||
                       qd_setting_on(checkpoint->config, "tie_word_embeddings")))
        n->output = n->embeddings;
    if (n->model.head == QD_CLASSIFIER_HEAD)
        n->output = NULL;
    n->rope_order =
        n->model.naming == QD_GGUF_NAMES ? n->model.arch->gguf.rope_order : QD_ROPE_HALVES;
    for (size_t i = 0; i < QD_SCALING_COUNT; i++)
        n->scalings[i] = n->hp.scalings[i] != 0 ? (float)n->hp.scalings[i]
                         : i == QD_SCORE_SCALE  ? 1 / sqrtf((float)qd_size_of(n, QD_HEAD_WIDTH))
                                                : 1;
    return true;
}

void qd_network_free(qd_network *network) {
    free(network->blocks.items);
    free(network->rotations);
}

bool qd_is_block_matrix(const qd_network *n, const qd_tensor *tensor) {
    qd_usage usage = qd_usage_of(&n->model, tensor);
    bool found = false;
    for (const qd_block_spec *b = n->blocks.items;
         usage.spec && b < n->blocks.items + n->blocks.count; b++)
        for (const qd_role *role = b->inputs; b->layer == usage.layer && *role; role++)
            found |= usage.spec->role == *role || usage.spec->role == b->output;
    return found && !usage.spec->is_bias;
}

/* ---- RoPE ---- */

/* The index of the frequency that turns so many times in the original context. */
static double yarn_index(const qd_rope *rope, size_t count, double turns) {
    return (double)count * qd_log(rope->original_context / (fabs(turns) * 2 * M_PI)) /
           qd_log(rope->theta);
}

/* YaRN leaves fast frequencies as they are, divides slow ones by the factor, and blends between. */
static double yarn_divisor(const qd_rope *rope, size_t index, size_t count) {
    double low =
        fmax(floor(yarn_index(rope, count, qd_yarn_beta(rope->beta_fast, QD_YARN_BETA_FAST))), 0);
    double high =
        fmin(ceil(yarn_index(rope, count, qd_yarn_beta(rope->beta_slow, QD_YARN_BETA_SLOW))),
             2 * (double)count - 1);
    double slowed = fmin(fmax(((double)index - low) / (high == low ? 0.001 : high - low), 0), 1);
    return 1 / (slowed / rope->factor + 1 - slowed);
}

static double divisor_of(const qd_rope *rope, size_t index, size_t count) {
    switch (rope->type) {
    case QD_ROPE_LINEAR:
        return rope->factor;
    case QD_ROPE_YARN:
        return yarn_divisor(rope, index, count);
    case QD_ROPE_LLAMA3:
        return qd_llama3_divisor(rope, index, count);
    default:
        return 1;
    }
}

/* NULL if the model has none. */
static const qd_tensor *stored_divisors(const qd_network *n) {
    const qd_tensor *usual = qd_tensor_named(n->model.checkpoint, GGUF_ROPE_DIVISORS);
    bool is_long = (double)n->context > n->hp.rope.original_context;
    return usual ? usual
                 : qd_tensor_named(n->model.checkpoint,
                                   is_long ? GGUF_LONG_DIVISORS : GGUF_SHORT_DIVISORS);
}

/* `divisors` may be NULL. */
static bool fill_rotations(const qd_network *n, const qd_rope *rope, size_t count,
                           const qd_tensor *divisors, float *table, qd_error *error) {
    if (divisors && (qd_is_quantized(&divisors->layout) || divisors->layout.numel != count))
        return qd_fail(error, QD_MALFORMED_FILE,
                       "tensor '%s' has not one number for each of RoPE's frequencies",
                       divisors->name);
    size_t width = n->rotated_width;
    double gain = rope->attention_factor.given ? rope->attention_factor.value
                  : rope->type == QD_ROPE_YARN ? qd_yarn_gain(rope)
                                               : 1;
    for (size_t i = 0; i < count; i++) {
        float stored = 1;
        if (divisors && !qd_read_floats(divisors, i, 1, &stored, error))
            return false;
        double frequency = qd_exp(-qd_log(rope->theta) * (double)i / (double)count) /
                           divisor_of(rope, i, count) / stored;
        for (size_t position = 0; position < n->context; position++) {
            double sine, cosine;
            qd_sincos((double)position * frequency, &sine, &cosine);
            table[position * width + i] = (float)(gain * cosine);
            table[position * width + count + i] = (float)(gain * sine);
        }
    }
    return true;
}

bool qd_network_set_context(qd_network *n, size_t context, qd_error *error) {
    assert(!n->rotations && context > 0);
    size_t local = qd_size_of(n, QD_ROPE_WIDTH), global = qd_size_of(n, QD_GLOBAL_HEAD_WIDTH);
    n->context = context;
    n->rotated_width = QD_MAX(local, global);
    size_t size = context * n->rotated_width;
    return (n->rotations = qd_allocate(2 * size, sizeof(float), error)) &&
           fill_rotations(n, &n->hp.rope, (global ? global : local) / 2, stored_divisors(n),
                          n->rotations, error) &&
           (n->hp.local_theta == 0 || fill_rotations(n, &(qd_rope){.theta = n->hp.local_theta},
                                                     local / 2, NULL, n->rotations + size, error));
}
