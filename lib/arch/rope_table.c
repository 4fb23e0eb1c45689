#include "arch/gguf/keys.h"
#include "arch/view.h"
#include "core/portable_math.h"
#include "tensor/lazy.h"

/* The index of the frequency that turns so many times in the original context. */
static double yarn_index(const qd_rope *rope, size_t count, double turns) {
    return (double)count * qd_log(rope->original_context / (fabs(turns) * 2 * M_PI)) /
           qd_log(rope->theta);
}

/* YaRN leaves fast frequencies as they are, divides slow ones by the factor, and blends between. */
static double yarn_divisor(const qd_rope *rope, size_t index, size_t count) {
    double low = yarn_index(rope, count, qd_yarn_beta(rope->beta_fast, QD_YARN_BETA_FAST)),
           high = yarn_index(rope, count, qd_yarn_beta(rope->beta_slow, QD_YARN_BETA_SLOW));
    low = fmax(rope->is_unrounded ? low : floor(low), 0);
    high = fmin(rope->is_unrounded ? high : ceil(high), 2 * (double)count - 1);
    double slowed = fmin(fmax(((double)index - low) / (high == low ? 0.001 : high - low), 0), 1);
    return 1 / (slowed / rope->factor + 1 - slowed);
}

static double divisor_of(const qd_rope *rope, size_t index, size_t count) {
    switch (rope->type) {
    case QD_ROPE_LINEAR:
        return rope->factor;
    case QD_ROPE_YARN:
        return yarn_divisor(rope, index, count);
    default:
        return 1;
    }
}

/* NULL if the model has none. */
static const qd_tensor *stored_divisors(const qd_model_view *view, size_t context) {
    const qd_tensor *usual = qd_tensor_named(view->model.checkpoint, GGUF_ROPE_DIVISORS);
    bool is_long = (double)context > view->hp.rope.original_context;
    return usual ? usual
                 : qd_tensor_named(view->model.checkpoint,
                                   is_long ? GGUF_LONG_DIVISORS : GGUF_SHORT_DIVISORS);
}

/* `divisors` may be NULL. */
static bool fill_rotations(const qd_model_view *view, size_t context, const qd_rope *rope,
                           size_t count, const qd_tensor *divisors, float *table, qd_error *error) {
    if (divisors && (qd_is_quantized(&divisors->layout) || divisors->layout.numel != count))
        return qd_fail(error, QD_MALFORMED_FILE,
                       "tensor '%s' must have one value for each RoPE frequency", divisors->name);
    size_t width = qd_rotated_width(&view->hp);
    const json_t *listed =
        (double)context > rope->original_context ? rope->long_divisors : rope->short_divisors;
    double gain = rope->attention_factor.given ? rope->attention_factor.value
                  : rope->type == QD_ROPE_YARN ? qd_yarn_gain(rope)
                                               : 1;
    for (size_t i = 0; i < count; i++) {
        float stored;
        if (divisors ? !qd_read_floats(divisors, i, 1, &stored, error)
                     : !qd_rope_divisor(rope, listed, i, count, &stored, error))
            return false;
        double frequency = qd_exp(-qd_log(rope->theta) * (double)i / (double)count) /
                           divisor_of(rope, i, count) / stored;
        for (size_t position = 0; position < context; position++) {
            double sine, cosine;
            qd_sincos((double)position * frequency, &sine, &cosine);
            table[position * width + i] = (float)(gain * cosine);
            table[position * width + count + i] = (float)(gain * sine);
        }
    }
    return true;
}

bool qd_fill_rope_table(const qd_model_view *view, size_t context, float *table, qd_error *error) {
    const qd_hparams *hp = &view->hp;
    size_t local = hp->sizes[QD_ROPE_WIDTH], global = hp->sizes[QD_GLOBAL_HEAD_WIDTH];
    return fill_rotations(view, context, &hp->rope, (global ? global : local) / 2,
                          stored_divisors(view, context), table, error) &&
           (hp->local_theta == 0 ||
            fill_rotations(view, context, &(qd_rope){.theta = hp->local_theta}, local / 2, NULL,
                           table + context * qd_rotated_width(hp), error));
}
