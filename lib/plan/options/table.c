#include "plan/options/table.h"

#include <assert.h>
#include <strings.h>

#include "plan/options/suggest.h"

/* An option has the name of its field. */
#define FIELD(field)                                                                               \
    .name = #field, .offset = offsetof(qd_option_values, field),                                   \
    .size = sizeof(__typeof__((qd_option_values){0}.field))

enum {
    PER_TENSOR = QD_QUANTIZE | QD_IN_RULE,
    FITTING = PER_TENSOR | QD_FIT,
    READING = QD_QUANTIZE | QD_OBSERVE,
    WRITING = QD_QUANTIZE | QD_DEQUANTIZE,
    ON_TEXT = QD_QUANTIZE | QD_EVALUATE | QD_IMPORTANCE,
};

// clang-format off
const qd_option qd_option_table[QD_OPTION_COUNT] = {
    [QD_OPTION_SCHEME] = {FIELD(scheme), .type = QD_TYPE_SCHEME, .operations = FITTING},
    [QD_OPTION_SYMMETRIC] = {FIELD(symmetric), .type = QD_TYPE_FLAG, .operations = FITTING,
        .uses = QD_USES_AFFINE},
    [QD_OPTION_GRANULARITY] = {FIELD(granularity), .type = QD_TYPE_CHOICE,
        .operations = PER_TENSOR | QD_OBSERVE, .uses = QD_USES_GRID,
        .choices = "tensor|channel|group"},
    [QD_OPTION_AXIS] = {FIELD(axis), .type = QD_TYPE_INTEGER, .operations = PER_TENSOR | QD_OBSERVE,
        .uses = QD_USES_GRID, .min = -QD_MAX_RANK, .max = QD_MAX_RANK - 1},
    [QD_OPTION_GROUP_SIZE] = {FIELD(group_size), .type = QD_TYPE_INTEGER, .operations = PER_TENSOR,
        .uses = QD_USES_GRID, .min = 1, .max = QD_MAX_NUMEL},
    [QD_OPTION_METHOD] = {FIELD(method), .type = QD_TYPE_CHOICE, .operations = FITTING,
        .uses = QD_USES_METHOD, .choices = "minmax|percentile|sigma|mse|entropy|moving_average"},
    [QD_OPTION_PERCENTILE] = {FIELD(percentile), .type = QD_TYPE_REAL, .operations = FITTING,
        .uses = QD_USES_AFFINE, .min = 50, .max = 100},
    [QD_OPTION_SIGMA] = {FIELD(sigma), .type = QD_TYPE_REAL, .operations = FITTING,
        .uses = QD_USES_AFFINE, .min = 0.001, .max = 1000},
    [QD_OPTION_SCALES] = {FIELD(scales), .type = QD_TYPE_SCALES, .operations = PER_TENSOR,
        .uses = QD_USES_SCALES},
    [QD_OPTION_ZERO_POINTS] = {FIELD(zero_points), .type = QD_TYPE_INTEGERS, .operations = PER_TENSOR,
        .uses = QD_USES_AFFINE, .min = INT32_MIN, .max = INT32_MAX},
    [QD_OPTION_THRESHOLD] = {FIELD(threshold), .type = QD_TYPE_REAL, .operations = PER_TENSOR,
        .uses = QD_USES_TRITS, .min = 0, .max = 1000},
    [QD_OPTION_STORAGE] = {FIELD(storage), .type = QD_TYPE_CHOICE, .operations = PER_TENSOR,
        .uses = QD_USES_TRITS, .choices = "dense|sparse|auto"},
    [QD_OPTION_CALIBRATION] = {FIELD(calibration), .type = QD_TYPE_TEXT, .operations = QD_QUANTIZE,
        .uses = QD_USES_GRID},
    [QD_OPTION_IMPORTANCE] = {FIELD(importance), .type = QD_TYPE_TEXT, .operations = QD_QUANTIZE,
        .uses = QD_USES_IMPORTANCE},
    [QD_OPTION_TARGET_BPW] = {FIELD(target_bpw), .type = QD_TYPE_REAL, .operations = QD_QUANTIZE,
        .min = 0.001, .max = 1000},
    [QD_OPTION_TARGET_SIZE] = {FIELD(target_size), .type = QD_TYPE_SIZE, .operations = QD_QUANTIZE,
        .min = 1, .max = QD_MAX_NUMEL},
    [QD_OPTION_TEXT] = {FIELD(text), .type = QD_TYPE_TEXT, .operations = ON_TEXT},
    [QD_OPTION_TOKENS] = {FIELD(tokens), .type = QD_TYPE_INTEGER, .operations = ON_TEXT,
        .min = 8, .max = 1 << 22},
    [QD_OPTION_CONTEXT] = {FIELD(context), .type = QD_TYPE_INTEGER, .operations = ON_TEXT,
        .min = 8, .max = 8192},
    [QD_OPTION_ROUNDING] = {FIELD(rounding), .type = QD_TYPE_CHOICE, .operations = QD_QUANTIZE,
        .choices = "corrected|nearest"},
    [QD_OPTION_MIN_DIMS] = {FIELD(min_dims), .type = QD_TYPE_INTEGER, .operations = PER_TENSOR,
        .min = 0, .max = QD_MAX_RANK},
    [QD_OPTION_MATCH] = {FIELD(match), .type = QD_TYPE_TEXT, .operations = QD_IN_RULE},
    [QD_OPTION_EXCLUDE] = {FIELD(exclude), .type = QD_TYPE_GLOBS, .operations = QD_QUANTIZE},
    [QD_OPTION_RULES] = {FIELD(rules), .type = QD_TYPE_RULES, .operations = QD_QUANTIZE},
    [QD_OPTION_DTYPE] = {FIELD(dtype), .type = QD_TYPE_DTYPE, .operations = READING},
    [QD_OPTION_SHAPE] = {FIELD(shape), .type = QD_TYPE_INTEGERS, .operations = READING,
        .min = 0, .max = QD_MAX_NUMEL},
    [QD_OPTION_TO] = {FIELD(to), .type = QD_TYPE_DTYPE, .operations = QD_DEQUANTIZE},
    [QD_OPTION_FORMAT] = {FIELD(format), .type = QD_TYPE_FORMAT, .operations = WRITING},
    [QD_OPTION_NONFINITE] = {FIELD(nonfinite), .type = QD_TYPE_CHOICE, .operations = QD_QUANTIZE,
        .choices = "error|replace"},
    [QD_OPTION_STRICT] = {FIELD(strict), .type = QD_TYPE_FLAG, .operations = WRITING | ON_TEXT},
    [QD_OPTION_STATS] = {FIELD(stats), .type = QD_TYPE_FLAG, .operations = QD_QUANTIZE},
    [QD_OPTION_HISTOGRAM] = {FIELD(histogram), .type = QD_TYPE_FLAG, .operations = QD_OBSERVE},
    [QD_OPTION_SPLIT_SIZE] = {FIELD(split_size), .type = QD_TYPE_SIZE, .operations = QD_QUANTIZE,
        .min = 1, .max = QD_MAX_NUMEL},
    [QD_OPTION_KV_CACHE] = {FIELD(kv_cache), .type = QD_TYPE_CHOICE, .operations = QD_QUANTIZE,
        .choices = "none|fp8"},
    [QD_OPTION_EXTERNAL_DATA] = {FIELD(external_data), .type = QD_TYPE_FLAG, .operations = QD_QUANTIZE},
    [QD_OPTION_DATA_FILE] = {FIELD(data_file), .type = QD_TYPE_TEXT, .operations = QD_QUANTIZE},
    [QD_OPTION_ALLOW] = {FIELD(allow), .type = QD_TYPE_CHOICES, .operations = QD_QUANTIZE,
        .choices = QD_ALLOWABLE},
    [QD_OPTION_HOLDS] = {FIELD(holds), .type = QD_TYPE_CHOICE, .operations = QD_OBSERVE,
        .choices = "inputs|values"},
};
// clang-format on

int qd_find_choice(const char *choices, const char *text, const char **spelling) {
    for (int place = 0; *choices; place++) {
        size_t length = strcspn(choices, "|");
        if (spelling)
            *spelling = choices;
        if (strlen(text) == length && !strncasecmp(text, choices, length))
            return place;
        choices += length + (choices[length] != '\0');
    }
    return -1;
}

static qd_option as_option(const qd_extra_option *extra) {
    qd_option_type type = !extra->choices                    ? QD_TYPE_TEXT
                          : !strcmp(extra->choices, QD_FLAG) ? QD_TYPE_FLAG
                                                             : QD_TYPE_CHOICE;
    return (qd_option){.name = extra->name, .type = type, .choices = extra->choices};
}

bool qd_option_find(const char *name, unsigned operation, const qd_extra_option *extras,
                    qd_option *found, qd_option_id *id, qd_error *error) {
    for (*id = 0; *id < QD_OPTION_COUNT; ++*id) {
        *found = qd_option_table[*id];
        if (found->operations & operation && !strcmp(name, found->name))
            return true;
    }
    qd_suggestion nearest = {.word = name};
    for (const qd_extra_option *extra = extras; extra && extra->name; extra++) {
        if (!(extra->operations & operation))
            continue;
        *found = as_option(extra);
        if (!strcmp(name, extra->name))
            return true;
        qd_suggest(&nearest, extra->name);
    }
    for (qd_option_id other = 0; other < QD_OPTION_COUNT; other++)
        if (qd_option_table[other].operations & operation)
            qd_suggest(&nearest, qd_option_table[other].name);
    return qd_fail(error, QD_INVALID_OPTION,
                   "there is no option `%.100s` here; the nearest is `%s`", name, nearest.best);
}

void qd_option_copy(qd_option_id id, qd_option_values *to, const qd_option_values *from) {
    assert(id < QD_OPTION_COUNT);
    const qd_option *option = &qd_option_table[id];
    memcpy((char *)to + option->offset, (const char *)from + option->offset, option->size);
    to->given |= UINT64_C(1) << id;
}
