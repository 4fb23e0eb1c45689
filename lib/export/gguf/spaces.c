#include "export/gguf/spaces.h"

#include <fnmatch.h>
#include <stdio.h>

#include "core/warnings.h"
#include "tokenizer/gguf.h"

/* ---- Phi-3's `rstrip` ---- */

/* llama.cpp does not load a Phi-3 that lacks one of the four tokens. */
static bool strips_like_phi3(const qd_tokenizer *t) {
    static const char *const needed[] = {"<unk>", "<s>", "</s>", "<|endoftext|>"};
    for (size_t i = 0; i < QD_COUNT(needed); i++)
        if (qd_token_find(&t->vocabulary, needed[i]) < 0)
            return false;
    const qd_added_token *added = t->added.items;
    int64_t gain = 0;
    for (size_t i = 0; i < t->added.count; i++)
        if (qd_phi3_strips(qd_token_text(&t->vocabulary, added[i].id)))
            gain += added[i].rstrip ? 1 : -1;
    return gain > 0;
}

/* Takes `name`, which is NULL for lack of memory. */
static void rename_model(qd_metadata *m, char *name) {
    qd_metadata renamed = {.failed = m->failed || !name};
    const qd_pair *pairs = m->pairs.items, *old = qd_metadata_find(m, "general.", "name");
    for (size_t i = 0; i < m->pairs.count; i++)
        if (&pairs[i] != old)
            qd_put_pair(&renamed, &pairs[i]);
    if (name)
        qd_put_text(&renamed, "general.", "name", name, strlen(name));
    free(name);
    qd_metadata_free(m);
    *m = renamed;
}

static void name_as_phi3(qd_metadata *m) {
    qd_text name = qd_gguf_model_name(m);
    if (!qd_find_phi3(name))
        rename_model(m, qd_format(&(qd_error){0}, name.length ? "%.*s (Phi-3)" : "%.*sPhi-3",
                                  (int)name.length, name.bytes));
}

/* "Phi-3" becomes "Phi 3". */
static void name_as_other(qd_metadata *m) {
    qd_text name = qd_gguf_model_name(m);
    const char *found = qd_find_phi3(name);
    for (; found && !m->failed; name = qd_gguf_model_name(m), found = qd_find_phi3(name)) {
        const char *rest = found + strcspn(found, "3");
        rename_model(m, qd_format(&(qd_error){0}, "%.*s %.*s",
                                  (int)(found + strlen("phi") - name.bytes), name.bytes,
                                  (int)(name.bytes + name.length - rest), rest));
    }
}

/* ---- What is left ---- */

/* The start of a template's text, as in \n, or of one that is joined on, as in ' + '\n. */
static bool opens_with_space(const char *template) {
    char start[16];
    snprintf(start, sizeof start, "%s", template);
    return !fnmatch("?(['\"]*( )[+~]*( )['\"])@([[:space:]]|\\\\[nt])*", start, FNM_EXTMATCH);
}

static bool closes_with_space(const char *template, const char *end) {
    char last[16];
    size_t length = QD_MIN((size_t)(end - template), sizeof last - 1);
    snprintf(last, sizeof last, "%.*s", (int)length, end - length);
    return !fnmatch("*@([[:space:]]|\\\\[nt])?(['\"]*( )[+~]*( )['\"])", last, FNM_EXTMATCH);
}

/* Whether a template itself puts white space on a side of the token that `differences` strips. */
static bool has_space_beside(const char *template, const char *token, qd_added_token differences) {
    for (const char *at = template; *token && (at = strstr(at, token)); at++)
        if ((differences.rstrip && opens_with_space(at + strlen(token))) ||
            (differences.lstrip && closes_with_space(template, at)))
            return true;
    return false;
}

/* Markup is in a prompt only where the template puts it. Any other token may be in any text. */
static bool changes_prompts(const qd_tokenizer *t, qd_added_token differences) {
    const char *text = qd_token_text(&t->vocabulary, differences.id),
               *template = qd_chat_template(t);
    bool is_markup = t->vocabulary.tokens[differences.id].type != QD_TOKEN_USER_DEFINED ||
                     !fnmatch("[<[]*[]>]", text, 0);
    return !is_markup || (template && has_space_beside(template, text, differences));
}

static bool warn_of_flags(const qd_tokenizer *t, bool is_phi3, qd_list *warnings, qd_error *error) {
    const qd_added_token *added = t->added.items;
    const char *first = NULL;
    size_t count = 0;
    for (size_t i = 0; i < t->added.count; i++) {
        const char *text = qd_token_text(&t->vocabulary, added[i].id);
        qd_added_token differences = added[i];
        differences.rstrip ^= is_phi3 && qd_phi3_strips(text);
        if ((!differences.lstrip && !differences.rstrip && !differences.single_word) ||
            !strcmp(text, "<mask>") /* which is only for training */)
            continue;
        if (changes_prompts(t, differences))
            return qd_warn(
                warnings, QD_OUTPUTS_DIFFER, NULL, error,
                "llama.cpp does not follow the `%s` of the added token '%.100s', so prompts would "
                "tokenize differently; format=compressed-tensors keeps the tokenizer as it is",
                differences.rstrip   ? "rstrip"
                : differences.lstrip ? "lstrip"
                                     : "single_word",
                text);
        first = count++ ? first : text;
    }
    return !first ||
           qd_warn(warnings, QD_RUNTIME_LIMIT, NULL, error,
                   "llama.cpp does not follow the `lstrip`, `rstrip` or `single_word` of %zu added "
                   "tokens, such as '%.100s'; trim white space from each chat message",
                   count, first);
}

static bool warn_of_prefix(const qd_tokenizer *t, qd_list *warnings, qd_error *error) {
    qd_prefix prefix = t->pipeline.prefix;
    if (qd_is_byte_level(&t->pipeline))
        return prefix == QD_PREFIX_NONE ||
               qd_warn(warnings, QD_OUTPUTS_DIFFER, NULL, error,
                       "llama.cpp does not apply `add_prefix_space` to byte-level BPE, so a text's "
                       "first word would tokenize differently; set it to false in "
                       "tokenizer_config.json, and start each text with a space");
    return (prefix != QD_PREFIX_FIRST && prefix != QD_PREFIX_UNSPACED) || !qd_chat_template(t) ||
           qd_warn(warnings, QD_RUNTIME_LIMIT, NULL, error,
                   "llama.cpp puts a space after each special token of a chat, where transformers "
                   "may put none; send it token ids instead of text to match exactly");
}

bool qd_export_spaces(const qd_tokenizer *t, qd_metadata *m, qd_list *warnings, qd_error *error) {
    bool is_phi3 = strips_like_phi3(t);
    (is_phi3 ? name_as_phi3 : name_as_other)(m);
    return warn_of_prefix(t, warnings, error) && warn_of_flags(t, is_phi3, warnings, error);
}
