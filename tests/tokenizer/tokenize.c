/* tokenize VOCAB_SIZE MAX_TOKENS MODEL_FILE... -- TEXT_FILE...
 *
 * Prints a line of JSON for each text: {"bos": ..., "ids": [...]}, or {"error": ...}. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tokenizer/text.h"

enum { MAX_FILES = 32 };

static qd_file open_file(const char *path) {
    struct stat status;
    int fd = open(path, O_RDONLY);
    if (fd < 0 || fstat(fd, &status) != 0) {
        perror(path);
        exit(2);
    }
    return (qd_file){.name = basename(path), .source = qd_source_fd(fd, (uint64_t)status.st_size)};
}

static void print_tokens(const qd_checkpoint *model, size_t vocab_size, size_t max_tokens,
                         const char *path) {
    qd_file text = open_file(path);
    qd_tokens tokens;
    qd_error error;
    if (qd_read_tokens(model, vocab_size, (qd_text_source){&text, .count = 1}, max_tokens, 1,
                       &tokens, &error)) {
        printf("{\"bos\": %" PRId64 ", \"ids\": [", tokens.bos);
        for (size_t i = 0; i < tokens.ids.count; i++)
            printf("%s%" PRIu32, i ? "," : "", ((uint32_t *)tokens.ids.items)[i]);
        puts("]}");
        qd_tokens_free(&tokens);
    } else {
        json_t *reply = json_pack("{ss?}", "error", error.detail);
        json_dumpf(reply, stdout, 0);
        puts("");
        json_decref(reply);
    }
    close(text.source.fd);
}

int main(int argc, char **argv) {
    qd_file files[MAX_FILES];
    size_t count = 0;
    int at = 3;
    for (; at < argc && strcmp(argv[at], "--") != 0 && count < MAX_FILES; at++)
        files[count++] = open_file(argv[at]);
    qd_error error = {.detail =
                          "usage: tokenize VOCAB_SIZE MAX_TOKENS MODEL_FILE... -- TEXT_FILE..."};
    qd_options *options = at < argc ? qd_options_new(QD_QUANTIZE, NULL, &error) : NULL;
    qd_checkpoint *model = options ? qd_checkpoint_open(files, count, options, &error) : NULL;
    if (!model) {
        fprintf(stderr, "%s\n", error.detail);
        return 2;
    }
    while (++at < argc)
        print_tokens(model, strtoull(argv[1], NULL, 10), strtoull(argv[2], NULL, 10), argv[at]);
    qd_checkpoint_free(model);
    qd_options_free(options);
    return 0;
}
