/* llama.cpp runs no tokenizer.json: it has a fixed way of splitting text for each of some names. So
 * the steps of a tokenizer are written out as one line, which must be that of a way that we know.
 */
#include "tokenizer/files.h"

#define SPLIT(regex) "Split(Regex=" regex ") ByteLevel(use_regex=false) "
#define WORDS "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|"
#define SPACES "|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define SIGNS "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define MARK "\u2581"

static const struct {
    const char *pre, *steps;
    bool adds_space;
} pipelines[] = {
    {"gpt-2", "ByteLevel() BPE() ", false},
    {"smollm", "Digits(individual_digits=true) ByteLevel() BPE() ", false},
    {"qwen2", SPLIT(WORDS "\\p{N}" SIGNS SPACES) "BPE() ", false},
    {"llama-bpe", SPLIT(WORDS "\\p{N}{1,3}" SIGNS SPACES) "BPE(ignore_merges=true) ", false},
    {"smaug-bpe", SPLIT(WORDS "\\p{N}{1,3}" SIGNS SPACES) "BPE() ", false},
    {"tekken",
     SPLIT(LEAD UPPER "*" LOWER "+|" LEAD UPPER "+" LOWER
                      "*|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*" SPACES) "BPE(ignore_merges=true) ",
     false},
    {NULL, "Prepend() Replace() BPE(byte_fallback=true) ", true},
    {NULL, "Replace() BPE(byte_fallback=true) ", false},
    {NULL, "Metaspace(split=false) BPE(byte_fallback=true) ", true},
    {NULL, "Metaspace(prepend_scheme=first,split=false) BPE(byte_fallback=true) ", true},
    {NULL, "Metaspace(prepend_scheme=never,split=false) BPE(byte_fallback=true) ", false},
};

/* What changes the tokens. A field is left out of the line if it has the value given here. */
static const struct {
    const char *name, *usual;
} fields[] = {
    {"Regex", ""},
    {"String", " "},
    {"behavior", "Isolated"},
    {"invert", "false"},
    {"individual_digits", "false"},
    {"add_prefix_space", "false"},
    {"use_regex", "true"},
    {"prepend", MARK},
    {"content", MARK},
    {"replacement", MARK},
    {"prepend_scheme", "always"},
    {"split", "true"},
    {"byte_fallback", "false"},
    {"ignore_merges", "false"},
    {"continuing_subword_prefix", ""},
    {"end_of_word_suffix", ""},
};

/* Longer than any that is known, so one that is cut short matches none. */
enum { LINE_BYTES = 512 };

static void append(char line[LINE_BYTES], const char *first, const char *second) {
    size_t length = strlen(line);
    snprintf(line + length, LINE_BYTES - length, "%s%s", first, second);
}

static const char *text_of(const json_t *value) {
    return json_is_string(value)  ? json_string_value(value)
           : json_is_true(value)  ? "true"
           : json_is_false(value) ? "false"
                                  : "?";
}

static void describe(const json_t *step, char line[LINE_BYTES]) {
    /* llama.cpp runs Qwen without its NFC, which leaves nearly all text as it is. */
    if (!step || qd_setting_is(step, "type", "NFC"))
        return;
    if (qd_setting_is(step, "type", "Sequence")) {
        const json_t *steps =
            qd_setting(step, qd_setting(step, "normalizers") ? "normalizers" : "pretokenizers");
        for (size_t i = 0; i < json_array_size(steps); i++)
            describe(json_array_get(steps, i), line);
        return;
    }
    append(line, text_of(qd_setting(step, "type")), "(");
    const char *comma = "";
    for (size_t i = 0; i < QD_COUNT(fields); i++) {
        const json_t *value = qd_setting(step, fields[i].name);
        value = value ? value : qd_setting(qd_setting(step, "pattern"), fields[i].name);
        if (!value || !strcmp(text_of(value), fields[i].usual))
            continue;
        append(line, comma, fields[i].name);
        append(line, "=", text_of(value));
        comma = ",";
    }
    append(line, ") ", "");
}

bool qd_recognise_pipeline(qd_tokenizer *t, const json_t *rest, qd_error *error) {
    char line[LINE_BYTES] = "";
    describe(qd_setting(rest, "normalizer"), line);
    describe(qd_setting(rest, "pre_tokenizer"), line);
    describe(qd_setting(rest, "model"), line);
    for (size_t i = 0; i < QD_COUNT(pipelines); i++) {
        t->pre = pipelines[i].pre;
        t->adds_space = pipelines[i].adds_space;
        if (!strcmp(line, pipelines[i].steps))
            return t->vocabulary.merge_count > 0 ||
                   qd_fail(error, QD_MALFORMED_FILE, "it has no merges");
    }
    return qd_fail(error, QD_UNSUPPORTED_MODEL,
                   "its steps [ %.300s] are those of no tokenizer that quantd knows", line);
}
