/* The variable FUZZ_TARGET names the target. An input is a file as a user would send it, or else
 * several files, each after the lines "" and "==> NAME". Its bytes also pick the options. */
#include <assert.h>
#include <stdio.h>

#include "exercise.h"
#include "formats/json/json.h"
#include "formats/torch/torch.h"
#include "service.h"
#include "tokenizer/chat/chat.h"
#include "tokenizer/chat/format.h"
#include "tokenizer/text.h"

#define FILE_MARK "\n==> "
enum { MAX_FILES = 12, MAX_NAME = 64 };

typedef struct input {
    qd_file files[MAX_FILES];
    char names[MAX_FILES][MAX_NAME];
    size_t count, pick;
} input;

#define PICK(in, table) (table)[(in)->pick % QD_COUNT(table)]

static const char *const encodings[] = {
    "{}",
    "{\"scheme\": \"keep\"}",
    "{\"scheme\": \"uint3\", \"group_size\": 5, \"nonfinite\": \"replace\"}",
    "{\"scheme\": \"int4\", \"axis\": -1, \"min_dims\": 0}",
    "{\"scheme\": \"ternary\", \"storage\": \"auto\"}",
    "{\"scheme\": \"q4_0\", \"format\": \"gguf\"}",
    "{\"scheme\": \"q3_k\"}",
    "{\"scheme\": \"auto\", \"target_bpw\": 12}",
    "{\"scheme\": \"f16\", \"format\": \"gguf\"}",
};
static const char *const conversions[] = {
    "{\"scheme\": \"q8_0\", \"format\": \"gguf\"}",
    "{\"scheme\": \"q4_k_m\", \"format\": \"gguf\"}",
    "{\"scheme\": \"f16\", \"format\": \"gguf\"}",
};
static const char *const compressions[] = {
    "{\"scheme\": \"int4\", \"group_size\": 32, \"format\": \"compressed-tensors\"}",
    "{\"scheme\": \"fp8_e4m3\", \"format\": \"compressed-tensors\"}",
    "{\"scheme\": \"w4a16_asym\", \"group_size\": 32}",
    "{\"scheme\": \"nvfp4a16\"}",
};
static const char *const weighings[] = {
    "{\"method\": \"mse\", \"scheme\": \"q4_1\"}",
    "{\"method\": \"mse\", \"scheme\": \"uint3\", \"group_size\": 4}",
    "{\"method\": \"mse\", \"scheme\": \"int4\", \"axis\": 1}",
};
static const char *const decodings[] = {"{}", "{\"to\": \"bf16\"}", "{\"format\": \"npy\"}"};

/* Takes the options. `guides` may be NULL. */
static void open_and_run(const qd_file *files, size_t count, qd_operation operation,
                         qd_options *options, const qd_guides *guides) {
    qd_error error = {0};
    qd_checkpoint *checkpoint = qd_checkpoint_open(files, count, options, &error);
    if (explained(checkpoint, &error) && operation == QD_QUANTIZE)
        quantize(checkpoint, options, guides);
    else if (checkpoint)
        dequantize(checkpoint, options);
    qd_checkpoint_free(checkpoint);
    qd_options_free(options);
}

static void encode_with(const input *in, const char *json) {
    open_and_run(in->files, in->count, QD_QUANTIZE, options_of(QD_QUANTIZE, json), NULL);
}

static void encode(const input *in) { encode_with(in, PICK(in, encodings)); }
static void convert(const input *in) { encode_with(in, PICK(in, conversions)); }
static void compress(const input *in) { encode_with(in, PICK(in, compressions)); }

static void run_on_text(const input *in) {
    qd_error error = {0};
    qd_options *options = options_of(QD_QUANTIZE, "{}");
    qd_checkpoint *model = qd_checkpoint_open(in->files, in->count, options, &error);
    if (explained(model, &error))
        quantize_on_text(model);
    qd_checkpoint_free(model);
    qd_options_free(options);
}

static void list_companions(const input *in) {
    for (size_t i = 0; i < in->count; i++) {
        qd_error error = {0};
        char *names = qd_file_companions(&in->files[i], &error);
        explained(names, &error);
        free(names);
    }
}

static void decode(const input *in) {
    qd_options *options = options_of(QD_DEQUANTIZE, PICK(in, decodings));
    open_and_run(in->files, in->count, QD_DEQUANTIZE, options, NULL);
}

static void weigh(const input *in) {
#define MATRIX "[[1, -2, 3, 0, 0.5, 9], [4, 4, -7, 1, 2, 3]]"
    static const char model[] =
        "{\"tensors\": {\"w\": [" MATRIX "," MATRIX "], \"v\": " MATRIX "}}";
    open_and_run(&(qd_file){"model", qd_source_memory(model, strlen(model))}, 1, QD_QUANTIZE,
                 options_of(QD_QUANTIZE, PICK(in, weighings)),
                 &(qd_guides){.importance_file = in->files});
}

static bool add_view(const qd_torch *torch, const char *key, const char *name, qd_tensor *tensor,
                     qd_error *error) {
    (void)key;
    tensor->parts[QD_CODES].source = torch->file;
    return qd_checkpoint_add(torch->checkpoint, name, tensor, error);
}

/* A pickle without its container, in which few changes would survive. Every storage is zeros. */
static void walk(const input *in) {
    static const char zeros[4096];
    qd_source storage = qd_source_memory(zeros, sizeof zeros);
    qd_error error = {0};
    qd_torch torch = {qd_checkpoint_new(&error), &storage, .add = add_view};
    qd_pickles pickles = {0};
    qd_py *root = qd_pickles_open(&pickles, &in->files->source, &error)
                      ? qd_unpickle(&pickles, &error)
                      : NULL;
    if (explained(root && qd_torch_walk(&torch, root, "tensor", &error), &error)) {
        qd_options *options = options_of(QD_QUANTIZE, PICK(in, encodings));
        quantize(torch.checkpoint, options, NULL);
        qd_options_free(options);
    }
    qd_pickles_free(&pickles);
    qd_checkpoint_free(torch.checkpoint);
}

static bool set_query(qd_options *options, const qd_source *query, qd_error *error) {
    char *text = qd_read_text(query, 0, query->size, error), *rest = text;
    bool ok = text != NULL;
    for (char *value; ok && (value = strsep(&rest, "&"));) {
        const char *name = strsep(&value, "=");
        ok = qd_options_set(options, name, value ? value : "", error);
    }
    free(text);
    return ok;
}

/* The first file is a JSON body or a query. The last one has the tensors. */
static void request(const input *in) {
    qd_error error = {0};
    qd_options *options = options_of(QD_QUANTIZE, "{}");
    qd_body_kind kind = qd_options_read_body(options, &in->files->source, &error);
    bool ok = kind == QD_BODY_OTHER ? set_query(options, &in->files->source, &error)
                                    : kind != QD_BODY_INVALID;
    char *json = ok && qd_options_check(options, &error) ? qd_options_json(options, &error) : NULL;
    /* A waiting job is kept as this JSON, so it must be valid too. */
    if (explained(json, &error))
        open_and_run(&in->files[in->count - 1], 1, QD_QUANTIZE, options_of(QD_QUANTIZE, json),
                     NULL);
    free(json);
    qd_options_free(options);
}

/* The last files whose names begin with "text" are the text, or else the last one is. The others
 * are the model. */
static void tokenize(const input *in) {
    enum { VOCAB_SIZE = 64, CONTEXT = 5 };
    static const size_t limits[] = {1, 7, 300, SIZE_MAX};
    static const char *const fields[] = {NULL, NULL, NULL, NULL, "body"};
    size_t first = in->count - 1;
    while (first && !strncmp(in->names[first - 1], "text", strlen("text")))
        first--;
    qd_error error = {0};
    qd_options *options = options_of(QD_QUANTIZE, "{}");
    qd_checkpoint *model =
        first ? qd_checkpoint_open(in->files, first, options, &error) : qd_checkpoint_new(&error);
    qd_text_source text = {in->files + first, in->count - first, .field = PICK(in, fields)};
    qd_tokens tokens = {0};
    qd_guess_text_bytes(text);
    if (explained(model && qd_read_tokens(model, VOCAB_SIZE, text, PICK(in, limits), CONTEXT,
                                          &tokens, &error),
                  &error)) {
        assert(tokens.ids.count > 0 && tokens.ids.count <= PICK(in, limits) &&
               tokens.bos < VOCAB_SIZE);
        for (size_t i = 0; i < tokens.ids.count; i++)
            assert(((const uint32_t *)tokens.ids.items)[i] < VOCAB_SIZE);
    }
    qd_tokens_free(&tokens);
    qd_checkpoint_free(model);
    qd_options_free(options);
}

/* No search finds a template's hash. So the last file is a chat, and every format renders it. Any
 * file before it is a template to be recognized. */
static void render_chat(const input *in) {
    qd_error error = {0};
    qd_tokenizer t = {.specials = {[QD_BOS] = -1, [QD_EOS] = -1}, .templates = json_object()};
    char *template = qd_read_text(&in->files->source, 0, in->files->source.size, &error);
    json_object_set_new(t.templates, "default",
                        json_stringn_nocheck(template, in->files->source.size));
    qd_chat_renderer r;
    assert(qd_chat_renderer_init(&r, &t, &error));
    json_t *chat = qd_read_python_json(&in->files[in->count - 1].source, JSON_ALLOW_NUL, &error);
    for (const qd_known_template *known = qd_known_templates;
         json_array_size(chat) && known->format; known++) {
        if (r.format == known->format)
            continue;
        qd_list text = {0};
        r.format = known->format;
        if (explained(qd_render_chat(&r, chat, "line 1", &text, &error), &error))
            assert(qd_utf8_valid_end(qd_span_of(&text)) == qd_span_of(&text).end &&
                   qd_has_turn_marker(&r, qd_span_of(&text)));
        free(text.items);
    }
    json_decref(chat);
    qd_chat_renderer_free(&r);
    qd_tokenizer_free(&t);
    free(template);
}

/* The file is a stored calibration's record. It is restored, added to itself and fitted. */
static void calibrate(const input *in) {
    static const char *const fits[] = {"{}", "{\"method\": \"sigma\", \"scheme\": \"uint4\"}",
                                       "{\"method\": \"percentile\"}"};
    qd_error error = {0};
    qd_options *settings = options_of(QD_OBSERVE, "{\"axis\": -1}"),
               *fit = options_of(QD_FIT, PICK(in, fits));
    qd_calibration *stored = qd_calibration_new(settings, &error),
                   *totals = qd_calibration_new(settings, &error);
    size_t bytes = in->files->source.size;
    char *record = malloc(bytes + 1), *json = NULL;
    explained(qd_source_read(&in->files->source, 0, record, bytes, &error) &&
                  qd_calibration_restore(stored, "x", record, bytes, &error) &&
                  qd_calibration_merge(totals, stored, &error) &&
                  qd_calibration_merge(totals, stored, &error) &&
                  (json = qd_calibration_json(totals, fit, NULL, &error)),
              &error);
    free(json);
    free(record);
    qd_calibration_free(stored);
    qd_calibration_free(totals);
    qd_options_free(settings);
    qd_options_free(fit);
}

/* The first two files are an adapter, and the others its base. */
static void merge(const input *in) {
    qd_error error = {0};
    qd_options *options = options_of(QD_QUANTIZE, PICK(in, encodings));
    size_t own = QD_MIN(in->count - 1, 2);
    qd_checkpoint *adapter = own ? qd_checkpoint_open(in->files, own, options, &error) : NULL,
                  *base = qd_checkpoint_open(in->files + own, in->count - own, options, &error);
    qd_checkpoint *merged = adapter && base ? qd_checkpoint_merge(base, adapter, &error) : NULL;
    if (own && explained(merged, &error))
        quantize(merged, options, NULL);
    free(qd_adapter_base(in->files, own, &error));
    qd_checkpoint_free(merged);
    qd_checkpoint_free(adapter);
    qd_checkpoint_free(base);
    qd_options_free(options);
}

/* The samples have names that the seeds' graphs use. */
static void rewrite(const input *in) {
#define ROW "[1, -2, 3, 0, 0.5, 90, 1, 1, 2, 1, 1, 1, 1, 1, 1, 1]"
    static const char samples[] =
        "{\"tensors\": {\"x\": [" ROW "," ROW "], \"a\": [[1], [-3]], "
        "\"r0\": [0, 2], \"m\": [0, 2], \"c1\": [-1, 2], \"r1\": [0, 4]}}";
    static const char *const requests[] = {
        "{\"scheme\": \"uint8\", \"external_data\": true}",
        "{\"scheme\": \"int4\", \"group_size\": 16, \"method\": \"mse\"}",
        "{\"scheme\": \"uint2\", \"rules\": [{\"match\": \"w*\", \"group_size\": 32}]}",
        "{\"granularity\": \"tensor\", \"nonfinite\": \"replace\"}",
        "{\"format\": \"safetensors\"}",
    };
    encode_with(in, PICK(in, requests));
    qd_error error = {0};
    qd_checkpoint *seen = qd_checkpoint_open(
        &(qd_file){"samples", qd_source_memory(samples, strlen(samples))}, 1, NULL, &error);
    assert(seen);
    open_and_run(in->files, in->count, QD_QUANTIZE, options_of(QD_QUANTIZE, "{}"),
                 &(qd_guides){.samples = seen});
    qd_checkpoint_free(seen);
}

static void serve(const input *in) {
    const qd_source *text = &in->files->source;
    parse_as_service(text->memory ? text->memory : text->context, text->size);
}

static const struct target {
    const char *name;
    void (*steps[3])(const input *);
} targets[] =
    {
        {"arrays", {encode}},
        {"gguf", {encode, decode}},
        {"pickle", {encode, walk}},
        {"importance", {weigh}},
        {"options", {request}},
        {"results", {decode, encode}},
        {"folder", {convert, compress, list_companions}},
        {"text", {tokenize}},
        {"calibration", {calibrate}},
        {"service", {serve}},
        {"weights", {merge}},
        {"models", {convert, run_on_text}},
        {"chats", {render_chat}},
        {"onnx", {rewrite, list_companions}},
},
  *chosen;

static void split(const char *at, const char *end, input *in) {
    const size_t mark = strlen(FILE_MARK);
    while (in->count < MAX_FILES && (size_t)(end - at) >= mark && !memcmp(at, FILE_MARK, mark)) {
        char *name = in->names[in->count];
        const char *start = memchr(at + mark, '\n', (size_t)(end - at) - mark);
        if (!start)
            break;
        memcpy(name, at + mark, QD_MIN((size_t)(start - at) - mark, MAX_NAME - 1));
        start++;
        at = memmem(start, (size_t)(end - start), FILE_MARK, mark);
        at = at ? at : end;
        in->files[in->count++] = (qd_file){name, qd_source_memory(start, (size_t)(at - start))};
    }
    if (!in->count)
        in->files[in->count++] = (qd_file){"input", qd_source_memory(at, (size_t)(end - at))};
}

/* Readers take other paths when a file is not in memory. */
static bool read_copy(const qd_source *self, uint64_t offset, void *buffer, size_t bytes,
                      qd_error *error) {
    (void)error;
    memcpy(buffer, (const char *)self->context + offset, bytes);
    return true;
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    const char *name = getenv("FUZZ_TARGET");
    for (chosen = targets; name && chosen < targets + QD_COUNT(targets); chosen++)
        if (!strcmp(name, chosen->name))
            return 0;
    fputs("FUZZ_TARGET must name a target of " __FILE__ "\n", stderr);
    exit(2);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    input in = {0};
    split((const char *)data, (const char *)data + size, &in);
    for (size_t i = 0; i < size; i++)
        in.pick += data[i];
    for (size_t i = 0; size % 2 && i < in.count; i++) {
        qd_source *source = &in.files[i].source;
        *source = (qd_source){source->size, .read = read_copy, .context = (void *)source->memory};
    }
    for (size_t i = 0; i < QD_COUNT(chosen->steps) && chosen->steps[i]; i++)
        chosen->steps[i](&in);
    return 0;
}
