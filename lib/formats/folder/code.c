/* Each step of a module's name that a setting or a relative import gives is noted as a word. A file
 * is needed if all the steps of its path are. The Python client and the page do the same. */
#include "formats/folder/code.h"

#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
#define BLANKS " \t"

enum { MAX_FILES = 200, MAX_FILE_BYTES = 16 << 20 };

static bool note_words(json_t *words, const char *text, const char *end, qd_error *error) {
    for (size_t length; text < end; text += length + 1)
        if ((length = strspn(text, WORD)) && json_object_setn_new(words, text, length, json_true()))
            return qd_fail_memory(error);
    return true;
}

/* A class is MODULE.CLASS. One of another repository has REPOSITORY-- before it. */
static bool note_classes(json_t *words, json_t *value, qd_error *error) {
    const char *text = json_string_value(value), *key;
    if (text && !strstr(text, "--") && strchr(text, '.'))
        return note_words(words, text, strrchr(text, '.'), error);
    bool ok = true;
    json_t *member;
    json_object_foreach (value, key, member)
        ok = ok && note_classes(words, member, error);
    for (size_t i = 0; ok && i < json_array_size(value); i++)
        ok = note_classes(words, json_array_get(value, i), error);
    return ok;
}

/* A file that is no JSON is reported by whoever needs it. */
static bool note_settings(json_t *words, const qd_file *file, qd_error *error) {
    json_t *json = file->source.size > QD_MAX_EXTRA_BYTES
                       ? NULL
                       : qd_read_python_json(&file->source, JSON_ALLOW_NUL, &(qd_error){0});
    bool ok = note_classes(words, json_object_get(json, "auto_map"), error) &&
              note_classes(words, json_object_get(json, "custom_pipelines"), error);
    for (size_t i = 0; ok && i < json_array_size(json); i++) /* sentence-transformers' modules */
        ok = note_classes(words, json_object_get(json_array_get(json, i), "type"), error);
    json_decref(json);
    return ok;
}

/* from .MODULE import ..., and from . import MODULES */
static bool note_imports(json_t *words, const qd_file *file, qd_error *error) {
    char *text = qd_read_text(&file->source, 0, file->source.size, error);
    bool ok = text != NULL;
    for (const char *at = text; ok && *at; at += strcspn(at, "\n"), at += *at != '\0') {
        at += strspn(at, BLANKS);
        if (strncmp(at, "from", strlen("from")) != 0)
            continue;
        const char *module = at + strlen("from") + strspn(at + strlen("from"), BLANKS);
        if (*module != '.')
            continue;
        at = module + strspn(module, WORD ".");
        if (at == module + strspn(module, ".")) {
            at += strcspn(at, "(#\n");
            at += *at == '(' ? strcspn(at, ")") : 0;
        }
        ok = note_words(words, module, at, error);
    }
    free(text);
    return ok;
}

static bool is_named(const json_t *words, const char *path) {
    for (const char *step = path;; step += strcspn(step, "/") + 1) {
        size_t length = strcspn(step, "/");
        if (!step[length])
            return (step > path && !strcmp(step, "__init__.py")) ||
                   json_object_getn(words, step, length - strlen(".py"));
        if (!json_object_getn(words, step, length))
            return false;
    }
}

static bool is_spare_code(const qd_listed *f) {
    return !f->absent && f->use == QD_LEAVE_OUT && f->kind == QD_FILE_OTHER &&
           qd_name_matches("*.py", qd_base_name(f->file.name)) && qd_is_portable(f->file.name) &&
           f->file.source.size <= MAX_FILE_BYTES;
}

static bool names_classes(const qd_listed *f) {
    return f->use == QD_CARRY &&
           (qd_name_matches("*config.json", f->file.name) || !strcmp(f->file.name, "modules.json"));
}

bool qd_choose_code(qd_listing *listing, qd_error *error) {
    bool has_code = false, takes_all = false, ok = true;
    QD_EACH_LISTED (f, listing)
        has_code |= is_spare_code(f);
    if (!has_code)
        return true;
    json_t *words = json_object();
    QD_EACH_LISTED (f, listing) {
        takes_all |= names_classes(f) && !qd_can_read(&f->file);
        ok = ok && (takes_all || !names_classes(f) || note_settings(words, &f->file, error));
    }
    size_t count = 0;
    for (size_t before = SIZE_MAX; ok && count != before;) {
        before = count;
        QD_EACH_LISTED (f, listing) {
            bool is_needed = ok && is_spare_code(f) && is_named(words, f->file.name);
            if (!is_needed && !(takes_all && count < MAX_FILES && is_spare_code(f)))
                continue;
            f->use = QD_CARRY;
            takes_all |= !qd_can_read(&f->file);
            ok = ok &&
                 (++count <= MAX_FILES || takes_all ||
                  qd_fail(error, QD_TOO_LARGE, "a model's code may have %d files", MAX_FILES)) &&
                 (takes_all || note_imports(words, &f->file, error));
        }
    }
    json_decref(words);
    return ok;
}
