/* llama.cpp runs no tokenizer.json: it has a fixed way of splitting text for each of some names. So
 * the steps of a tokenizer are written out as one line, which must be that of a way that we know.
 */
#include "tokenizer/pipeline.h"

#include <fnmatch.h>

#include "formats/json/settings.h"
#include "tokenizer/vocabulary.h"

#define SPLIT(regex) "Split(Regex=" regex ") ByteLevel(use_regex=false) "
#define ENDINGS "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define WORDS ENDINGS "|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|"
#define SPACES "|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define SIGNS "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define GPT2_WORDS "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?[^\\s\\p{L}\\p{N}]+"

#define GPT2 GPT2_WORDS "| ?\\p{N}+|\\s+(?!\\S)|\\s+"
/* The same once each digit is cut out, so that a digit ends white space as the text's end does. */
#define GPT2_DIGITS GPT2_WORDS "|\\p{N}|\\s+(?![^\\s\\p{N}])|\\s+"
#define QWEN2 WORDS "\\p{N}" SIGNS SPACES
#define LLAMA3 WORDS "\\p{N}{1,3}" SIGNS SPACES
#define TEKKEN                                                                                     \
    LEAD UPPER "*" LOWER "+|" LEAD UPPER "+" LOWER "*|\\p{N}| "                                    \
               "?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*" SPACES
#define QWEN35 ENDINGS "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*" SPACES
#define O200K                                                                                      \
    LEAD UPPER "*" LOWER "+" ENDINGS "?|" LEAD UPPER "+" LOWER "*" ENDINGS                         \
               "?|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*" SPACES
#define NUMBERS "\\p{N}{1,3}"
#define HAN_AND_KANA "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"
#define DEEPSEEK3                                                                                  \
    "[!\"#$%&'()*+,\\-./"                                                                          \
    ":;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| "             \
    "?[\\p{P}\\p{S}]+[\\r\\n]*" SPACES
#define INVERTED ",behavior=Removed,invert=true"
#define PIECES "BPE(byte_fallback=true) "

/* Tools write SentencePiece's Unigram with various steps for white space, which all drop what is
 * extra. This is a glob, where a lone ? stands for a bracket. */
#define UNIGRAM_STEPS                                                                              \
    "?(Precompiled?? )?(Strip?? )?(Replace?Regex= {2,}?(,content= )? )?(WhitespaceSplit?? "        \
    ")Metaspace[(]?(add_prefix_space=true)[)] Unigram?? "

static const struct {
    const char *steps;
    const char *aliases[3]; /* other names that llama.cpp runs the same way */
    qd_pipeline pipeline;
} known[] = {
    {.steps = "ByteLevel() BPE() ",
     .aliases = {"phi-2", "mpt", "olmo"},
     .pipeline = {.name = "gpt-2", .regexes = {GPT2}}},
    {.steps = "Digits(individual_digits=true) ByteLevel() BPE() ",
     .aliases = {"refact", "starcoder", "command-r"},
     .pipeline = {.name = "smollm", .regexes = {GPT2_DIGITS}}},
    {.steps = SPLIT(QWEN2) "BPE() ",
     .aliases = {"deepseek-r1-qwen"},
     .pipeline = {.name = "qwen2", .regexes = {QWEN2}, .composes = true}},
    {.steps = SPLIT(LLAMA3) "BPE(ignore_merges=true) ",
     .aliases = {"llama3", "llama-v3"},
     .pipeline = {.name = "llama-bpe", .regexes = {LLAMA3}, .takes_whole_words = true}},
    {.steps = SPLIT(LLAMA3) "BPE() ",
     .aliases = {"glm4", "chatglm-bpe"},
     .pipeline = {.name = "smaug-bpe", .regexes = {LLAMA3}}},
    {.steps = SPLIT(LLAMA3 INVERTED) "BPE() ", .pipeline = {.name = "dbrx", .regexes = {LLAMA3}}},
    {.steps = SPLIT(TEKKEN) "BPE(ignore_merges=true) ",
     .pipeline = {.name = "tekken", .regexes = {TEKKEN}, .takes_whole_words = true}},
    {.steps = SPLIT(QWEN35) "BPE() ",
     .pipeline = {.name = "qwen35", .regexes = {QWEN35}, .composes = true}},
    {.steps = SPLIT(O200K) "BPE() ", .pipeline = {.name = "gpt-4o", .regexes = {O200K}}},
    {.steps = SPLIT(O200K INVERTED) "BPE() ", .pipeline = {.name = "gpt-4o", .regexes = {O200K}}},
    {.steps = SPLIT(O200K) "BPE(ignore_merges=true) ",
     .pipeline = {.name = "gpt-4o", .regexes = {O200K}, .takes_whole_words = true}},
    {.steps = "Split(Regex=" NUMBERS ") Split(Regex=" HAN_AND_KANA ") " SPLIT(DEEPSEEK3) "BPE() ",
     .pipeline = {.name = "deepseek-v3", .regexes = {NUMBERS, HAN_AND_KANA, DEEPSEEK3}}},
    {.steps = "BertNormalizer() BertPreTokenizer() WordPiece(continuing_subword_prefix=##) ",
     .pipeline = {.model = QD_WORDPIECE}},
    {.steps = "Prepend() Replace() " PIECES, .pipeline = {.prefix = QD_PREFIX_ALL}},
    {.steps = "Replace() " PIECES, .pipeline = {.prefix = QD_PREFIX_NONE}},
    /* Gemma's splits at spaces, of which none is left by then. */
    {.steps = "Replace() Split(behavior=MergedWithPrevious) " PIECES,
     .pipeline = {.prefix = QD_PREFIX_NONE}},
    {.steps = "Metaspace(split=false) " PIECES, .pipeline = {.prefix = QD_PREFIX_UNSPACED}},
    {.steps = "Metaspace(prepend_scheme=first,split=false) " PIECES,
     .pipeline = {.prefix = QD_PREFIX_FIRST}},
    {.steps = "Metaspace(prepend_scheme=never,split=false) " PIECES,
     .pipeline = {.prefix = QD_PREFIX_NONE}},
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
    {"prepend", QD_SPACE_MARK},
    {"content", QD_SPACE_MARK},
    {"replacement", QD_SPACE_MARK},
    {"prepend_scheme", "always"},
    {"split", "true"},
    {"byte_fallback", "false"},
    {"ignore_merges", "false"},
    {"continuing_subword_prefix", ""},
    {"end_of_word_suffix", ""},
};

/* Longer than any that is known, so one that is cut short matches none. */
enum { LINE_BYTES = 512 };

/* A line's end is spelled as a regex would spell it. */
static void append(char line[LINE_BYTES], const char *first, const char *second) {
    size_t length = strlen(line);
    snprintf(line + length, LINE_BYTES - length, "%s", first);
    for (; *second && (length = strlen(line)) + 1 < LINE_BYTES; second++)
        snprintf(line + length, LINE_BYTES - length, "%s",
                 *second == '\r'   ? "\\r"
                 : *second == '\n' ? "\\n"
                                   : (char[]){*second, '\0'});
}

static const char *text_of(const json_t *value) {
    return json_is_string(value)  ? json_string_value(value)
           : json_is_true(value)  ? "true"
           : json_is_false(value) ? "false"
                                  : "?";
}

static void describe(const json_t *step, char line[LINE_BYTES], bool *composes) {
    /* NFC stays out of the line: llama.cpp runs Qwen without it, and nearly all text is in NFC. */
    *composes |= qd_setting_is(step, "type", "NFC");
    if (!step || qd_setting_is(step, "type", "NFC"))
        return;
    if (qd_setting_is(step, "type", "Sequence")) {
        const json_t *steps =
            qd_setting(step, qd_setting(step, "normalizers") ? "normalizers" : "pretokenizers");
        for (size_t i = 0; i < json_array_size(steps); i++)
            describe(json_array_get(steps, i), line, composes);
        return;
    }
    /* Old files, such as GPT-2's, do not name their model's type. */
    const json_t *type = qd_setting(step, "type");
    append(line,
           type                                                ? text_of(type)
           : json_object_get(step, "end_of_word_suffix")       ? "BPE"
           : json_object_get(step, "max_input_chars_per_word") ? "WordPiece"
           : json_object_get(step, "unk_id")                   ? "Unigram"
                                                               : "?",
           "(");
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

bool qd_pipeline_from_steps(const json_t *document, qd_pipeline *pipeline, qd_error *error) {
    char line[LINE_BYTES] = "";
    bool composes = false;
    describe(qd_setting(document, "normalizer"), line, &composes);
    describe(qd_setting(document, "pre_tokenizer"), line, &composes);
    describe(qd_setting(document, "model"), line, &composes);
    for (size_t i = 0; i < QD_COUNT(known); i++) {
        if (!strcmp(line, known[i].steps)) {
            *pipeline = known[i].pipeline;
            pipeline->composes = composes;
            return true;
        }
    }
    *pipeline = (qd_pipeline){.model = QD_UNIGRAM, .prefix = QD_PREFIX_ALL};
    return !fnmatch(UNIGRAM_STEPS, line, FNM_EXTMATCH) ||
           qd_fail(error, QD_UNSUPPORTED_MODEL,
                   "its steps [ %.300s] are those of no tokenizer that quantd knows", line);
}

bool qd_pipeline_from_name(const char *name, qd_pipeline *pipeline, qd_error *error) {
    for (size_t i = 0; i < QD_COUNT(known) && qd_is_byte_level(&known[i].pipeline); i++) {
        bool found = !strcmp(name, known[i].pipeline.name);
        for (size_t j = 0; j < QD_COUNT(known[i].aliases) && known[i].aliases[j]; j++)
            found |= !strcmp(name, known[i].aliases[j]);
        if (found) {
            *pipeline = known[i].pipeline;
            return true;
        }
    }
    return qd_fail(error, QD_UNSUPPORTED_MODEL, "quantd does not know the pre-tokenizer '%.60s'",
                   name);
}
