#include "cli/arguments.h"

#include "base/config.h"
#include "base/values.h"
#include "cli/format.h"
#include "cli/globs.h"
#include "cli/habits.h"
#include "cli/paths.h"
#include "jobs/options.h"

typedef struct reader {
    arguments *into;
    json_t *options;    /* as describe_options() lists them */
    text_list settings; /* as a server's argv */
    file_kind latest;   /* what a word without a flag would follow: a flag's value, or else IN */
    glob_words words[FILE_KINDS];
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
    if (is(name, "destination") || is(name, "destination_token"))
        return qd_fail(r->error, QD_INVALID_OPTION,
                       "a command's destination is its OUT; use -o hf://owner/name, with HF_TOKEN "
                       "or `hf auth login`, or -o s3://bucket/key");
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

static bool check(arguments *self, const json_t *options, qd_error *error) {
    flag unused;
    const command *c = self->command;
    bool writes = flags_find(c, options, "output", &unused) && !order_flag(&self->order, "dry_run");
    if (!habits_check_operands(self, writes, error))
        return false;
    if (!self->paths[INPUT].count || (writes && !self->output))
        return qd_fail(error, QD_INVALID_OPTION, "there is no %s: quantd %s %s; see --help",
                       self->paths[INPUT].count ? "output" : "input", c->name, c->operands);
    if (writes && order_flag(&self->order, "public") && !is_hub_url(self->output))
        return qd_fail(error, QD_INVALID_OPTION, "--public needs -o hf://owner/name");
    return c->operation == INSPECT ||
           (format_check_ending(self, error) &&
            (!flags_find(c, options, "format", &unused) || format_from_output(self, error)) &&
            order_check_needs(&self->order, error) && qd_options_check(self->order.options, error));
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
            r.words[r.latest].count++;
            r.words[r.latest].last = self->paths[r.latest].count;
            ok = add(&self->paths[r.latest], strdup(*at), error);
            continue;
        }
        r.latest = INPUT;
        flags_ended = is(*at, "--");
        ok = flags_ended || read_flag(&r, &at);
    }
    ok = ok && globs_settle(self, r.words, error) && check(self, r.options, error) &&
         config_load((int)r.settings.count, r.settings.items, error);
    text_list_free(&r.settings);
    json_decref(r.options);
    return ok;
}

void arguments_free(arguments *self) {
    order_free(&self->order);
    for (file_kind r = 0; r < FILE_KINDS; r++)
        text_list_free(&self->paths[r]);
}
