/* Chat templates. They may be in three places, and the first place that has any gives all. */
#include <ctype.h>
#include <fnmatch.h>

#include "core/warnings.h"
#include "tokenizer/readers.h"

#define NAMED_FOLDER "additional_chat_templates/"
#define ENDING ".jinja"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* Takes `text`. The name becomes one that GGUF can have in a key. */
static bool put(json_t *templates, const char *given, size_t length, json_t *text,
                qd_error *error) {
    char name[64] = "";
    for (size_t at = 0; at < QD_MIN(length, sizeof name - 1); at++)
        name[at] = (char)(isascii(given[at]) && isalnum(given[at]) ? given[at] : '_');
    const json_t *other = json_object_get(templates, name);
    if (other && !json_equal(other, text)) {
        json_decref(text);
        return qd_fail(error, QD_MALFORMED_FILE, "two chat templates would have the name '%s'",
                       name);
    }
    return !json_object_set_new(templates, name, text) || qd_fail_memory(error);
}

static bool put_value(json_t *templates, const char *name, json_t *text, qd_error *error) {
    return name && *name && json_is_string(text)
               ? put(templates, name, strlen(name), json_incref(text), error)
               : qd_fail(error, QD_MALFORMED_FILE, "a `chat_template` lacks its name or its text");
}

/* The member is a text, a list of {name, template}, or an object of texts. */
static bool read_member(const json_t *document, json_t *templates, qd_error *error) {
    json_t *given = json_object_get(document, "chat_template"), *item;
    bool ok = !json_is_string(given) || put_value(templates, "default", given, error);
    const char *name;
    size_t i;
    json_array_foreach (given, i, item)
        ok = ok && put_value(templates, json_string_value(qd_setting(item, "name")),
                             json_object_get(item, "template"), error);
    json_object_foreach (given, name, item)
        ok = ok && put_value(templates, name, item, error);
    return ok;
}

static bool read_file(const qd_file *file, const char *name, size_t length, json_t *templates,
                      qd_error *error) {
    char start[sizeof BYTE_ORDER_MARK] = "", *text = qd_read_tokenizer_file(file, error);
    size_t size = file->source.size;
    bool ok =
        text && qd_source_read(&file->source, 0, start, QD_MIN(size, sizeof start - 1), error);
    size_t skipped = strcmp(start, BYTE_ORDER_MARK) ? 0 : strlen(start);
    json_t *template = ok ? json_stringn(text + skipped, size - skipped) : NULL;
    free(text);
    ok = ok && (template ? put(templates, name, length, template, error)
                         : qd_fail(error, QD_MALFORMED_FILE, "it is not text in UTF-8"));
    return ok || qd_blame(error, "file", file->name);
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const qd_file *)a)->name, ((const qd_file *)b)->name);
}

static bool read_jinja(const qd_checkpoint *folder, json_t *templates, qd_error *error) {
    const qd_file *usual = qd_checkpoint_extra(folder, "chat_template" ENDING);
    if (usual && !read_file(usual, "default", strlen("default"), templates, error))
        return false;
    /* The order in which the files were sent must not change the result. */
    size_t count = folder->extras.count;
    qd_file *files = qd_allocate(count, sizeof *files, error);
    if (!files)
        return false;
    qsort(memcpy(files, folder->extras.items, count * sizeof *files), count, sizeof *files,
          by_name);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        if (fnmatch(NAMED_FOLDER "?*" ENDING, files[i].name, FNM_PATHNAME) != 0)
            continue;
        const char *name = files[i].name + strlen(NAMED_FOLDER);
        ok = read_file(&files[i], name, strlen(name) - strlen(ENDING), templates, error);
    }
    free(files);
    return ok;
}

/* Jinja drops the newline that an editor puts at the end of a file. */
static size_t trimmed_length(const json_t *text) {
    size_t length = json_string_length(text);
    return length - (length > 0 && json_string_value(text)[length - 1] == '\n');
}

static bool includes(const json_t *chosen, json_t *others) {
    const char *name;
    json_t *other;
    json_object_foreach (others, name, other) {
        const json_t *text = json_object_get(chosen, name);
        if (!text || trimmed_length(text) != trimmed_length(other) ||
            memcmp(json_string_value(text), json_string_value(other), trimmed_length(text)) != 0)
            return false;
    }
    return true;
}

/* Mistral's folders leave the format of a chat to mistral-common. Without a template, llama.cpp
 * would take ChatML. */
static bool put_tekkens(const qd_tokenizer_files *f, json_t *templates, qd_error *error) {
    const char *version = json_string_value(qd_setting(f->tekken, "version"));
    const char *text = version ? qd_tekken_template(version) : NULL;
    return text ? put(templates, "default", strlen("default"), json_string(text), error)
                : qd_warn(
                      f->warnings, QD_OUTPUTS_DIFFER, NULL, error,
                      "quantd has no chat template for tekken.json's version '%.20s', so llama.cpp "
                      "would format chats otherwise; add a chat_template.jinja to the folder",
                      version ? version : "");
}

bool qd_read_templates(const qd_tokenizer_files *f, qd_tokenizer *t, qd_error *error) {
    /* Of transformers' classes, only a processor reads the last. */
    static const char *const places[] = {"the .jinja files", "tokenizer_config.json",
                                         "chat_template.json"};
    json_t *found[] = {json_object(), json_object(), json_object()}, *last = NULL;
    bool ok = read_jinja(f->folder, found[0], error) &&
              (read_member(f->settings, found[1], error) || qd_blame(error, "file", places[1])) &&
              qd_read_extra(f->folder, places[2], &last, error) &&
              (read_member(last, found[2], error) || qd_blame(error, "file", places[2]));
    size_t chosen = json_object_size(found[0]) ? 0 : json_object_size(found[1]) ? 1 : 2;
    t->templates = json_incref(found[chosen]);
    t->sanitizes_chats = json_is_true(qd_setting(f->settings, "sanitize_control_tokens"));
    for (size_t i = 0; i < QD_COUNT(found); i++) {
        ok = ok && (includes(t->templates, found[i]) ||
                    qd_warn(f->warnings, QD_ASSUMPTION, NULL, error,
                            "the chat template in %s differs and is left out; quantd takes that of "
                            "%s, as transformers does",
                            places[i], places[chosen]));
        json_decref(found[i]);
    }
    json_decref(last);
    return ok &&
           (!f->tekken || json_object_size(t->templates) || put_tekkens(f, t->templates, error));
}
