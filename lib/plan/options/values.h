/* The options of a request, or of one of its rules, as typed values. */
#ifndef QD_PLAN_OPTIONS_VALUES_H
#define QD_PLAN_OPTIONS_VALUES_H

#include "codecs/layout.h"
#include "export/target.h"
#include "plan/options/mixes.h"
#include "plan/options/presets.h"

typedef enum qd_option_id {
#define ROW(id, ...) id,
#include "plan/options/rows.h"
    QD_OPTION_COUNT
} qd_option_id;

/* What the option `scheme` names. A name such as q4_k is both a scheme and a mix, and mxfp4 and
 * nvfp4 are both schemes and presets. */
typedef struct qd_named_scheme {
    const char *name;
    const qd_scheme *base;   /* the scheme of that name, or else that of most tensors of the mix */
    const qd_mix *mix;       /* or NULL */
    const qd_preset *preset; /* or NULL; see qd_preset_of() */
} qd_named_scheme;

#define QD_ALLOWABLE QD_OUTPUTS_DIFFER "|" QD_WILL_NOT_LOAD "|" QD_MOSTLY_UNQUANTIZED

typedef enum qd_nonfinite { QD_REFUSE_NONFINITE, QD_REPLACE_NONFINITE } qd_nonfinite;

typedef enum qd_rounding_mode { QD_ROUND_CORRECTED, QD_ROUND_NEAREST } qd_rounding_mode;

/* What a calibration has under a tensor's name: the inputs of that weight's layer, or the tensor's
 * own values. */
typedef enum qd_holding { QD_HOLDS_INPUTS, QD_HOLDS_VALUES, QD_HOLDS_EITHER } qd_holding;

typedef enum qd_kv_cache { QD_PLAIN_CACHE, QD_FP8_CACHE } qd_kv_cache;

/* An option that is not given holds its value from qd_default_values(), which for most is zero.
 * Texts and lists belong to the qd_options that they were set on. */
typedef struct qd_option_values {
    uint64_t given; /* a bit for each qd_option_id */
#define ROW(id, type, field, ...) type field;
#include "plan/options/rows.h" // NOLINT(readability-duplicate-include)
} qd_option_values;

_Static_assert(QD_OPTION_COUNT <= 64, "each option needs a bit of `given`");

static inline bool qd_given(const qd_option_values *values, qd_option_id id) {
    return values->given >> id & 1;
}

/* NULL if there is none. A name that is a scheme's too is the preset in its format. With no format,
 * it is so only where the preset needs samples of the inputs, and has them. */
static inline const qd_preset *qd_preset_of(const qd_option_values *values) {
    const qd_preset *preset = values->scheme.preset;
    if (!preset || !qd_scheme_find(values->scheme.name) || values->format == &qd_compressed_target)
        return preset;
    bool has_samples = values->text || values->calibration;
    return !values->format && has_samples && qd_input_formats[preset->inputs].is_static ? preset
                                                                                        : NULL;
}

/* The format that is given, or that a preset implies, or NULL. */
static inline const qd_target *qd_format_of(const qd_option_values *values) {
    return !values->format && qd_preset_of(values) ? &qd_compressed_target : values->format;
}

static inline qd_option_values qd_default_values(void) {
    return (qd_option_values){.scheme = {.name = "int8", .base = qd_scheme_find("int8")},
                              .min_dims = 2,
                              .stats = true,
                              .histogram = true,
                              .holds = QD_HOLDS_EITHER};
}

#endif
