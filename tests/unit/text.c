/* Files of text to token ids, with a tokenizer small enough to follow by hand. */
#include "tokenizer/text.h"

#include "formats/gguf/gguf.h"
#include "suites.h"

enum { A, B, SPACE, NEWLINE, RETURN, AA, AB, SPACE_AB, C3, A9, BOS, EOS, VOCAB_SIZE };

#define TEXT(literal) qd_source_memory(literal, sizeof(literal) - 1)
#define NPY(dtype, values)                                                                         \
    "\x93NUMPY\1\0\x37\0{'descr': '" dtype "', 'fortran_order': False, 'shape': (2,)}" values

static qd_checkpoint *model;
static qd_tokens tokens;
static qd_error error;

static void make_model(const char *pre) {
    static const char *const texts[] = {"a",  "b",   "Ġ", "Ċ", "č",   "aa",
                                        "ab", "Ġab", "Ã", "©", "<s>", "</s>"};
    static const char *const merges[] = {"a b", "a a", "Ġ ab"};
    const char *prefix = "tokenizer.ggml.";
    model = qd_checkpoint_new(&error);
    ck_assert(model && qd_gguf_init(model, &error));
    qd_metadata *m = &model->gguf->metadata;
    qd_put_text(m, prefix, "model", "gpt2", 4);
    qd_put_text(m, prefix, "pre", pre, strlen(pre));
    qd_put_array(m, prefix, "tokens", GGUF_STRING);
    for (size_t id = 0; id < VOCAB_SIZE; id++)
        qd_add_text(m, texts[id], strlen(texts[id]));
    qd_put_array(m, prefix, "token_type", GGUF_I32);
    for (size_t id = 0; id < VOCAB_SIZE; id++)
        qd_add_number(m, id >= BOS ? 3 : 1);
    qd_put_array(m, prefix, "merges", GGUF_STRING);
    for (size_t i = 0; i < QD_COUNT(merges); i++)
        qd_add_text(m, merges[i], strlen(merges[i]));
    qd_put_number(m, prefix, "bos_token_id", GGUF_U32, BOS);
    qd_put_number(m, prefix, "eos_token_id", GGUF_U32, EOS);
    qd_put_number(m, prefix, "add_bos_token", GGUF_BOOL, true);
}

static void set_up(void) { make_model("refact"); }

static void tear_down(void) {
    qd_tokens_free(&tokens);
    qd_checkpoint_free(model);
}

static bool read_tokens(const char *name, qd_source source, size_t limit) {
    qd_tokens_free(&tokens);
    return qd_read_tokens(model, VOCAB_SIZE, (qd_text_source){&(qd_file){name, source}, .count = 1},
                          limit, &tokens, &error);
}

static void expect(bool ok, const uint32_t *ids, size_t count) {
    ck_assert_msg(ok, "%s", error.detail);
    ck_assert_uint_eq(tokens.ids.count, count);
    for (size_t i = 0; i < count; i++)
        ck_assert_uint_eq(((uint32_t *)tokens.ids.items)[i], ids[i]);
}

#define EXPECT(ok, ...) expect(ok, (uint32_t[]){__VA_ARGS__}, QD_COUNT(((uint32_t[]){__VA_ARGS__})))

START_TEST(the_best_merge_goes_first_and_then_the_leftmost) {
    EXPECT(read_tokens("t", TEXT("aaaab ab</s>é"), 99), AA, A, AB, SPACE_AB, EOS, C3, A9);
    ck_assert_int_eq(tokens.bos, BOS);
}
END_TEST

START_TEST(a_byte_order_mark_is_dropped_and_crlf_is_lf) {
    EXPECT(read_tokens("t",
                       TEXT("\xef\xbb\xbf"
                            "a\r\nb\rb"),
                       99),
           A, NEWLINE, B, RETURN, B);
}
END_TEST

START_TEST(documents_are_joined_with_the_eos) {
    qd_source lines = TEXT("\xef\xbb\xbf{\"text\": \"ab\", \"loss\": NaN}\r\n\n{\"text\": \"\"}\n"
                           "{\"text\": \"a\\r\\n\\u00e9\"}");
    EXPECT(read_tokens("t", lines, 99), AB, EOS, A, RETURN, NEWLINE, C3, A9);
    EXPECT(read_tokens("t", lines, 3), AB, EOS, A);
}
END_TEST

START_TEST(prose_may_open_with_a_bracket) {
    /* This vocabulary has no brackets, quotes or digits, so they are dropped. */
    EXPECT(read_tokens("t", TEXT("[1]a[2]"), 99), A);
    EXPECT(read_tokens("t", TEXT("{{b}}"), 99), B);
    EXPECT(read_tokens("t.txt", TEXT("{\"a\":1}"), 99), A);
}
END_TEST

typedef struct endless {
    const char *unit;
    uint64_t end; /* of what has been read */
} endless;

static bool read_endless(const qd_source *self, uint64_t offset, void *buffer, size_t bytes,
                         qd_error *unused) {
    (void)unused;
    endless *file = self->context;
    for (size_t i = 0; i < bytes; i++)
        ((char *)buffer)[i] = file->unit[(offset + i) % strlen(file->unit)];
    file->end = QD_MAX(file->end, offset + bytes);
    return true;
}

/* Each unit repeats for a terabyte, and so its ids do. The reads end within some of them. */
static const struct {
    const char *unit;
    uint32_t ids[4];
    size_t count;
} units[] = {
    {"ab", {AB}, 1},
    {"é\r\n", {C3, A9, NEWLINE}, 3},
    {"</s>......... ab", {EOS, SPACE_AB}, 2},
    {"{\"text\": \"b\"}\n", {B, EOS}, 2},
};

START_TEST(only_the_start_of_a_huge_file_is_read) {
    endless file = {.unit = units[_i].unit};
    qd_source source = {.size = 1ULL << 40, .read = read_endless, .context = &file};
    for (size_t limit = 5000; limit < 5004; limit++) {
        ck_assert_msg(read_tokens("t", source, limit), "%s", error.detail);
        ck_assert_uint_eq(tokens.ids.count, limit);
        for (size_t i = 0; i < limit; i++)
            if (((uint32_t *)tokens.ids.items)[i] != units[_i].ids[i % units[_i].count])
                ck_abort_msg("id %zu is wrong", i);
    }
    ck_assert_uint_lt(file.end, 256 << 10);
}
END_TEST

static bool goes_on_twice(void *context, uint64_t bytes) {
    (void)bytes;
    return ++*(int *)context <= 2;
}

START_TEST(the_runner_cancels_the_reading_of_a_huge_file) {
    endless file = {.unit = units[_i].unit};
    qd_file text = {"t", {.size = 1ULL << 40, .read = read_endless, .context = &file}};
    qd_runner runner = {.advance = goes_on_twice, .context = &(int){0}};
    ck_assert(!qd_read_tokens(model, VOCAB_SIZE, (qd_text_source){&text, 1, NULL, &runner},
                              SIZE_MAX, &tokens, &error));
    ck_assert_str_eq(error.code, QD_CANCELLED);
    ck_assert_uint_lt(file.end, 1 << 20);
}
END_TEST

START_TEST(token_ids_need_no_tokenizer) {
    qd_checkpoint_free(model);
    make_model("unheard");
    EXPECT(read_tokens("t", TEXT(NPY(">i2", "\0\x0b\0\1")), 99), EOS, B);
    ck_assert_int_eq(tokens.bos, -1);
    ck_assert(!read_tokens("t", TEXT("a"), 99) && qd_error_is(&error, QD_UNSUPPORTED_MODEL));
    ck_assert_msg(strstr(error.detail, "'unheard'; token ids"), "%s", error.detail);
}
END_TEST

#define BAD(literal, ...)                                                                          \
    { literal, sizeof(literal) - 1, __VA_ARGS__ }

static const struct {
    const char *bytes;
    size_t length;
    const char *code, *cause;
} bad[] = {
    BAD("", QD_EMPTY_INPUT, "empty"),
    BAD("\xef\xbb\xbf \r\n", QD_EMPTY_INPUT, "empty"),
    BAD("{\"text\": \"\"}\n", QD_EMPTY_INPUT, "empty"),
    BAD("a\r\ncaf\xe9 b", QD_MALFORMED_FILE,
        "line 2 is not valid UTF-8: byte 6 of the file is 0xe9"),
    BAD("ab\xc3", QD_MALFORMED_FILE, "byte 2"),
    BAD("a\xed\xa0\x80", QD_MALFORMED_FILE, "byte 1"),
    BAD("\xff\xfe"
        "a\0",
        QD_UNKNOWN_FORMAT, "UTF-16"),
    BAD("a\0b\0 \0", QD_UNKNOWN_FORMAT, "UTF-16"),
    BAD("\x1f\x8b\x08", QD_UNKNOWN_FORMAT, "gzip"),
    BAD("\x7f"
        "ELF\2\1\1\0",
        QD_UNKNOWN_FORMAT, "binary, not text: byte 7"),
    BAD("[\n {\"text\": \"a\"}\n]\n", QD_UNKNOWN_FORMAT, "JSON array"),
    BAD("[[1, 2], [3, 4]]", QD_UNKNOWN_FORMAT, "JSON array"),
    BAD("{\n \"text\": \"a\"\n}", QD_INVALID_JSON, "one whole object on each line"),
    BAD("{\"text\": \"a\"}\n\n{\"text\": a}", QD_INVALID_JSON, "line 3, column"),
    BAD("{\"text\": \"a\"}\n{\"text\": \"\xe9\"}", QD_MALFORMED_FILE, "line 2 is not valid UTF-8"),
    BAD("{\"text\": \"a\"}\n{\"body\": \"a\"}", QD_MALFORMED_FILE, "line 2 has no `text`"),
    BAD("{\"text\": \"a\"}\n7", QD_MALFORMED_FILE, "line 2 is not an object"),
    BAD("{\"text\": null}", QD_MALFORMED_FILE, "`text` of line 1 is not a string"),
    BAD("{\"text\": NaN}", QD_MALFORMED_FILE, "`text` of line 1 is not a string"),
    BAD("{\"messages\": []}", QD_MALFORMED_FILE, "chat template"),
    BAD(NPY("<u2", "\1\0\x0c\0"), QD_OUT_OF_RANGE, "value 1 is 12"),
    BAD(NPY("|i1", "\x9c\1"), QD_OUT_OF_RANGE, "value 0 is -100"),
    BAD(NPY("<f2", "\0\0\0\0"), QD_UNSUPPORTED_DTYPE, "integers, not f16"),
};

START_TEST(bad_text_is_refused_with_its_cause) {
    ck_assert(!read_tokens("mine", qd_source_memory(bad[_i].bytes, bad[_i].length), 99));
    ck_assert_msg(qd_error_is(&error, bad[_i].code) && strstr(error.detail, "text 'mine': ") &&
                      strstr(error.detail, bad[_i].cause),
                  "%s: %s", error.code, error.detail);
    ck_assert_ptr_null(tokens.ids.items);
}
END_TEST

TCase *text_tests(void) {
    TCase *tests = tcase_create("text");
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, the_best_merge_goes_first_and_then_the_leftmost);
    tcase_add_test(tests, a_byte_order_mark_is_dropped_and_crlf_is_lf);
    tcase_add_test(tests, documents_are_joined_with_the_eos);
    tcase_add_test(tests, prose_may_open_with_a_bracket);
    tcase_add_loop_test(tests, only_the_start_of_a_huge_file_is_read, 0, QD_COUNT(units));
    tcase_add_loop_test(tests, the_runner_cancels_the_reading_of_a_huge_file, 0, QD_COUNT(units));
    tcase_add_test(tests, token_ids_need_no_tokenizer);
    tcase_add_loop_test(tests, bad_text_is_refused_with_its_cause, 0, QD_COUNT(bad));
    return tests;
}
