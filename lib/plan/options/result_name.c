/* What a result is called: its model's name, and what was made of it. */
#include <stdio.h>

#include "plan/options/options.h"

/* These leave room in a tar's header for the rest of a path. */
enum { MAX_MODEL_BYTES = 64, MAX_FOLDER_MODEL_BYTES = 48 };

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

/* Each run of other characters becomes a dash. A name neither starts nor ends with punctuation. */
static size_t copy_safely(const char *model, size_t most, char *name) {
    size_t length = 0;
    for (; *model && length < most; model++)
        if (strchr(ALPHANUMERIC, *model) || (length && strchr("._", *model)))
            name[length++] = *model;
        else if (length && name[length - 1] != '-')
            name[length++] = '-';
    while (length && !strchr(ALPHANUMERIC, name[length - 1]))
        length--;
    return length ? length : (size_t)sprintf(name, "model");
}

static const char *suffix_of(const qd_options *options) {
    const qd_named_scheme *scheme = &options->values.scheme;
    return options->operation == QD_QUANTIZE     ? scheme->family.count ? "family" : scheme->name
           : options->operation == QD_DEQUANTIZE ? "dequantized"
           : options->operation == QD_IMPORTANCE ? "imatrix"
                                                 : "evaluation";
}

bool qd_options_result_name(const qd_options *options, const char *model,
                            char name[QD_RESULT_NAME_BYTES]) {
    const qd_option_values *values = &options->values;
    model = values->name ? values->name : model;
    if (!model)
        return false;
    size_t length = copy_safely(
        model, values->target == &qd_compressed_target ? MAX_FOLDER_MODEL_BYTES : MAX_MODEL_BYTES,
        name);
    const char *suffix = suffix_of(options);
    snprintf(name + length, QD_RESULT_NAME_BYTES - length, "-%s", suffix);
    /* The Hub and Ollama tell a repository's GGUF files apart by llama.cpp's names for them. */
    if (suffix == values->scheme.name && values->target == &qd_gguf_target &&
        !qd_is_auto(values->scheme.mix))
        for (char *at = name + length; *at; at++)
            *at = (char)(*at >= 'a' && *at <= 'z' ? *at - 'a' + 'A' : *at);
    return true;
}
