/* The files of a folder that describe its tokenizer, while they are read. */
#ifndef QD_TOKENIZER_FILES_H
#define QD_TOKENIZER_FILES_H

#include "formats/folder/folder.h"
#include "formats/json/settings.h"
#include "tokenizer/tokenizer.h"

enum {
    QD_MAX_TOKENIZER_BYTES = 256 << 20, /* Gemma's tokenizer.json takes 34 MB */
    QD_MAX_TREE_BYTES = 64 << 20, /* of JSON that is parsed whole: some 300,000 added tokens */
};

/* The class that transformers loads the files with. All but the generic one set up their own steps,
 * and take their added tokens from tokenizer_config.json. */
typedef enum qd_tokenizer_class {
    QD_GENERIC_TOKENIZER,
    QD_GPT2_TOKENIZER,
    QD_QWEN2_TOKENIZER,
    QD_LLAMA_TOKENIZER,
} qd_tokenizer_class;

/* A document is NULL if its file is absent. */
typedef struct qd_tokenizer_files {
    const qd_checkpoint *folder;
    qd_list *warnings;
    qd_tokenizer_class loader;
    json_t
        *rest; /* tokenizer.json without its vocabulary and merges, or tekken.json in that form */
    json_t *settings; /* tokenizer_config.json */
    json_t *map;      /* special_tokens_map.json */
    json_t *tekken;   /* the `config` of tekken.json, if the vocabulary is from there */
} qd_tokenizer_files;

/* Reads all but `rest`. The caller closes them even if this fails. */
bool qd_tokenizer_files_open(qd_tokenizer_files *f, const qd_checkpoint *folder, qd_list *warnings,
                             qd_error *error);
void qd_tokenizer_files_close(qd_tokenizer_files *f);

/* Whether the model_type of config.json matches a glob of ksh. */
bool qd_model_type_matches(const qd_tokenizer_files *f, const char *glob);

/* The whole file and a NUL, which the caller frees. */
char *qd_read_tokenizer_file(const qd_file *file, qd_error *error);

/* What transformers takes for a name such as "eos_token", or NULL. */
const json_t *qd_named_token(const qd_tokenizer_files *f, const char *name);

/* A token is written as its text, or as an object with a `content`. NULL for anything else. */
static inline const char *qd_content_of(const json_t *token) {
    return json_string_value(json_is_object(token) ? qd_setting(token, "content") : token);
}

/* -1 unless it is an id. Some tools write 258 as 258.0. */
static inline int64_t qd_id_of(const json_t *value) {
    double id = json_is_number(value) ? json_number_value(value) : -1;
    return id >= 0 && id < 0x1p62 && id == floor(id) ? (int64_t)id : -1;
}

static inline qd_flag qd_flag_of(const json_t *value) {
    return json_is_true(value) ? QD_YES : json_is_false(value) ? QD_NO : QD_UNSET;
}

#endif
