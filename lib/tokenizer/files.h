/* Reading a tokenizer from the files of a model's folder. */
#ifndef QD_TOKENIZER_FILES_H
#define QD_TOKENIZER_FILES_H

#include "formats/folder/folder.h"
#include "formats/json/settings.h"
#include "tokenizer/tokenizer.h"

/* On failure there is nothing to free. */
bool qd_tokenizer_from_folder(const qd_checkpoint *folder, size_t vocab_size, qd_tokenizer *t,
                              qd_list *warnings, qd_error *error);

enum {
    QD_MAX_TOKENIZER_BYTES = 32 << 20, /* twice Llama 3's */
    QD_MAX_TREE_BYTES = 8 << 20,       /* of JSON that is parsed whole: some 40,000 added tokens */
};

typedef struct qd_tokenizer_files {
    const qd_checkpoint *folder;
    qd_list *warnings;
    json_t *rest;     /* tokenizer.json without its vocabulary and merges, or NULL */
    json_t *settings; /* tokenizer_config.json, or NULL */
} qd_tokenizer_files;

/* The whole file and a NUL, which the caller frees. */
char *qd_read_tokenizer_file(const qd_file *file, qd_error *error);
bool qd_read_tokenizer_json(qd_vocabulary *v, const qd_file *file, json_t **rest, qd_error *error);
bool qd_read_sentencepiece(qd_tokenizer *t, const qd_file *file, qd_error *error);
/* Sets `pre` and `adds_space` by the steps of tokenizer.json. */
bool qd_recognise_pipeline(qd_tokenizer *t, const json_t *rest, qd_error *error);
/* Special tokens, which of them are added to a text, and chat templates. */
bool qd_read_specials(const qd_tokenizer_files *f, qd_tokenizer *t, qd_error *error);

#endif
