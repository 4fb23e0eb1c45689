#include "cli/format.h"

#include <fnmatch.h>

#include "cli/paths.h"

/* NULL if its ending names none. */
static const char *format_named_by(const char *path) {
    static const char *const formats[] = {"gguf", "safetensors", "npy", "onnx"};
    for (size_t i = 0; i < COUNT(formats); i++)
        if (has_extension(path, formats[i]))
            return formats[i];
    return NULL;
}

/* A file with the ending of a format that it does not have would fail only in another program. */
bool format_check_ending(const arguments *given, qd_error *error) {
    static const char *const foreign[] = {
        "ort",     "pt",      "pth",       "pt2",    "pte",  "ptl",   "ckpt",      "pkl",
        "pickle",  "joblib",  "npz",       "h5",     "hdf5", "keras", "pb",        "tflite",
        "msgpack", "mlmodel", "mlpackage", "engine", "trt",  "ggml",  "llamafile", "json",
        "csv",     "zip",     "gz",        "tgz",    "bz2",  "xz",    "zst",       "7z"};
    bool quantizes = given->command->operation == QD_QUANTIZE;
    const char *format = qd_options_get(given->order.options, "format", NULL);
    bool is_family = order_is_family(&given->order);
    if (!given->output || is_hub_url(given->output) || names_folder(given->output))
        return true;
    if (is_family && format_named_by(given->output))
        return qd_fail(error, QD_INVALID_OPTION,
                       "several schemes make several files, but OUT ends in .%s; give a folder, "
                       "as in -o family/, or a .tar",
                       format_named_by(given->output));
    if (has_extension(given->output, "tar") && is_url(given->output))
        return qd_fail(
            error, QD_INVALID_OPTION,
            "OUT ends in .tar, but a bucket gets the files themselves; end it in a slash");
    if (given->command->operation == QD_IMPORTANCE)
        return has_extension(given->output, "gguf") || has_extension(given->output, "imatrix") ||
               qd_fail(error, QD_INVALID_OPTION,
                       "an importance matrix is a GGUF file; end OUT in .gguf or .imatrix");
    if (has_extension(given->output, "tar") && !is(format, "compressed-tensors") && !is_family)
        return qd_fail(error, QD_INVALID_OPTION,
                       "OUT ends in .tar, but only quantize writes a tar, with --format "
                       "compressed-tensors or several schemes");
    if (has_extension(given->output, "onnx") && format && !is(format, "onnx"))
        return qd_fail(error, QD_INVALID_OPTION, "OUT ends in .onnx, but the format is %s", format);
    for (size_t i = 0; i < COUNT(foreign); i++)
        if (has_extension(given->output, foreign[i]))
            return qd_fail(error, QD_INVALID_OPTION,
                           "OUT ends in .%s, but quantd does not write that format; end it in "
                           ".safetensors%s",
                           foreign[i], quantizes ? ", .gguf or .onnx" : " or .npy");
    return true;
}

/* The library chooses the format of a family, and of a preset. */
static bool is_undecided(const arguments *given) {
    return given->command->operation == QD_QUANTIZE && given->output &&
           (names_folder(given->output) || is_hub_url(given->output)) &&
           !order_is_family(&given->order) && !qd_options_get(given->order.options, "format", NULL);
}

bool format_from_output(arguments *given, qd_error *error) {
    qd_options *options = given->order.options;
    if (!given->output || given->names_format)
        return true;
    const char *named = names_folder(given->output) ? NULL : format_named_by(given->output);
    if (named)
        return qd_options_set(options, "format", named, error) ||
               qd_fail(error, error->code, "OUT ends in .%s, but %s", named, error->detail);
    return !is_undecided(given) ||
           fnmatch("?([it])q[0-9]*", qd_options_get(options, "scheme", ""), FNM_EXTMATCH) ||
           qd_options_set(options, "format", "gguf", error);
}

bool format_from_model(arguments *given, qd_error *error) {
    qd_options *options = given->order.options;
    const file_set *model = order_model(&given->order);
    bool is_model = files_have(model, "config.json") || files_have(model, "adapter_config.json");
    if (!is_undecided(given) || !is(qd_options_get(options, "scheme", "auto"), "auto") ||
        !is_model || files_have(model, "*.onnx"))
        return true;
    return (qd_options_set(options, "format", "gguf", error) && qd_options_check(options, error)) ||
           qd_fail(error, error->code, "without --format the model becomes a GGUF, but %s",
                   error->detail);
}
