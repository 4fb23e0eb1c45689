#include "cli/arguments.h"

#include <strings.h>

#include "base/config.h"
#include "base/values.h"
#include "cli/globs.h"
#include "cli/habits.h"
#include "jobs/options.h"

typedef struct reader {
    arguments *into;
    json_t *options;    /* as describe_options() lists them */
    text_list settings; /* as a server's argv */
    file_kind latest;   /* what a word without a flag would follow: a flag's value, or else IN */
    text_list following[FILE_KINDS]; /* as globs_settle() takes them */
    qd_error *error;
} reader;

static bool add(text_list *list, char *item, qd_error *error) {
    return text_list_add(list, item) || qd_fail_memory(error);
}

static bool is_switch_value(const char *text) {
    return text && !parse_switch(text, &(bool){false});
}

/* NULL for any flag but the command's own switches. */
static bool *switch_named(arguments *a, const char *name) {
    return is(name, "json")      ? &a->json
           : is(name, "quiet")   ? &a->quiet
           : is(name, "tensors") ? &a->lists_tensors
                                 : NULL;
}

static bool add_path(reader *r, file_kind kind, const char *path) {
    r->latest = takes_globs(kind) ? kind : INPUT;
    return add(&r->into->paths[kind], strdup(path), r->error) &&
           qd_options_set(r->into->order.options, file_kind_names[kind], UPLOADED, r->error);
}

static bool set(reader *r, const flag *known, const char *name, const char *value) {
    arguments *a = r->into;
    if (known && known->kind == SETTING)
        return add(&r->settings, format_text("--%s=%s", name, value), r->error);
    if (known && is(name, "output")) {
        bool first = !a->output;
        a->output = value;
        return first || qd_fail(r->error, QD_INVALID_OPTION, "there can be only one -o");
    }
    bool *own = switch_named(a, name);
    if (known && own)
        return !parse_switch(value, own) ||
               qd_fail(r->error, QD_INVALID_OPTION, "--%s must be true or false", name);
    for (file_kind each = SAMPLES; known && each < FILE_KINDS; each++)
        if (is(name, file_kind_names[each]))
            return add_path(r, each, value);
    a->names_format |= is(name, "format");
    return qd_options_set(a->order.options, name, value, r->error);
}

/* Moves `at` to the flag's value, if that is a word of its own. */
static bool read_flag(reader *r, char ***at) {
    const char *word = is(**at, "-o") ? "--output" : **at, *equals = strchrnul(word, '=');
    const char *start = word + strspn(word, "-"), *next = (*at)[1];
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)(equals - start), start);
    for (char *dash = name; (dash = strchr(dash, '-'));)
        *dash = '_';
    flag found;
    const flag *known = flags_find(r->into->command, r->options, name, &found) ? &found : NULL;
    if (*equals)
        return set(r, known, name, equals + 1);
    if (known && !*known->value_name && !is_switch_value(next))
        return set(r, known, name, "true");
    if (!next || !strncmp(next, "--", 2) || is(next, "-o"))
        return known ? qd_fail(r->error, QD_INVALID_OPTION, "%s needs a value: %s", **at,
                               known->value_name)
                     : set(r, NULL, name, "");
    return set(r, known, name, *++*at);
}

bool has_extension(const char *path, const char *extension) {
    const char *dot = strrchr(path, '.');
    return dot && !strcasecmp(dot + 1, extension);
}

static bool infer_format(arguments *self, qd_error *error) {
    static const char *const formats[] = {"gguf", "safetensors", "npy", "onnx"};
    qd_options *options = self->order.options;
    for (size_t i = 0; self->output && i < COUNT(formats); i++)
        if (!self->names_format && has_extension(self->output, formats[i]))
            return qd_options_set(options, "format", formats[i], error) ||
                   qd_fail(error, error->code, "OUT ends in .%s, but %s", formats[i],
                           error->detail);
    return true;
}

/* A file with the ending of a format that it does not have would fail only in another program. */
static bool check_ending(const arguments *self, qd_error *error) {
    static const char *const foreign[] = {
        "ort",     "pt",      "pth",       "pt2",    "pte",  "ptl",   "ckpt",      "pkl",
        "pickle",  "joblib",  "npz",       "h5",     "hdf5", "keras", "pb",        "tflite",
        "msgpack", "mlmodel", "mlpackage", "engine", "trt",  "ggml",  "llamafile", "json",
        "csv",     "zip",     "gz",        "tgz",    "bz2",  "xz",    "zst",       "7z"};
    bool quantizes = self->command->operation == QD_QUANTIZE;
    const char *format = qd_options_get(self->order.options, "format", NULL);
    if (!self->output)
        return true;
    if (self->command->operation == QD_IMPORTANCE)
        return has_extension(self->output, "gguf") || has_extension(self->output, "imatrix") ||
               qd_fail(error, QD_INVALID_OPTION,
                       "an importance matrix is a GGUF file; end OUT in .gguf or .imatrix");
    if (has_extension(self->output, "tar") && !is(format, "compressed-tensors"))
        return qd_fail(
            error, QD_INVALID_OPTION,
            "OUT ends in .tar, but only quantize --format compressed-tensors writes a tar");
    if (has_extension(self->output, "onnx") && format && !is(format, "onnx"))
        return qd_fail(error, QD_INVALID_OPTION, "OUT ends in .onnx, but the format is %s", format);
    for (size_t i = 0; i < COUNT(foreign); i++)
        if (has_extension(self->output, foreign[i]))
            return qd_fail(error, QD_INVALID_OPTION,
                           "OUT ends in .%s, but quantd does not write that format; end it in "
                           ".safetensors%s",
                           foreign[i], quantizes ? ", .gguf or .onnx" : " or .npy");
    return true;
}

static bool check(arguments *self, const json_t *options, qd_error *error) {
    flag unused;
    const command *c = self->command;
    bool writes = flags_find(c, options, "output", &unused) && !order_flag(&self->order, "dry_run");
    if (!habits_check_operands(self, writes, error))
        return false;
    if (!self->paths[INPUT].count || (writes && !self->output))
        return qd_fail(error, QD_INVALID_OPTION, "there is no %s: quantd %s %s; see --help",
                       self->paths[INPUT].count ? "output" : "input", c->name, c->operands);
    bool ok =
        c->operation == INSPECT ||
        (check_ending(self, error) &&
         (!flags_find(c, options, "format", &unused) || infer_format(self, error)) &&
         order_check_needs(&self->order, error) && qd_options_check(self->order.options, error));
    self->output = writes ? self->output : NULL;
    return ok;
}

bool arguments_read(arguments *self, const command *of, char **argv, qd_error *error) {
    qd_operation operation = (qd_operation)of->operation;
    *self = (arguments){of, .order = {operation, .options = NULL}};
    reader r = {self, .error = error};
    /* No data folder is used, but without one the settings would ask for a HOME. */
    bool ok = (r.options = describe_options(operation, true, error)) &&
              (self->order.options = qd_options_new(operation, flags_as_extras(), error)) &&
              add(&r.settings, strdup("quantd"), error) &&
              add(&r.settings, strdup("--data-dir=unused"), error);
    bool flags_ended = false;
    for (char **at = argv; ok && *at; at++) {
        if (flags_ended || **at != '-' || !(*at)[1]) {
            ok = add(r.latest == INPUT ? &self->paths[INPUT] : &r.following[r.latest], strdup(*at),
                     error);
            continue;
        }
        r.latest = INPUT;
        flags_ended = is(*at, "--");
        ok = flags_ended || read_flag(&r, &at);
    }
    ok = ok && globs_settle(self, r.following, error) && check(self, r.options, error) &&
         config_load((int)r.settings.count, r.settings.items, error);
    text_list_free(&r.settings);
    for (file_kind each = 0; each < FILE_KINDS; each++)
        text_list_free(&r.following[each]);
    json_decref(r.options);
    return ok;
}

void arguments_free(arguments *self) {
    order_free(&self->order);
    for (file_kind r = 0; r < FILE_KINDS; r++)
        text_list_free(&self->paths[r]);
}
