/* The steps of reading a folder's tokenizer, in their order. */
#ifndef QD_TOKENIZER_READERS_H
#define QD_TOKENIZER_READERS_H

#include "tokenizer/files.h"

/* The vocabulary is in one of five forms. `rest` gets all but the tokens and the merges. */
bool qd_read_tokenizer_json(const qd_file *file, qd_vocabulary *v, json_t **rest, qd_error *error);
bool qd_read_sentencepiece(const qd_file *file, qd_vocabulary *v, bool *adds_space,
                           qd_error *error);
bool qd_read_vocab_json(const qd_file *file, qd_vocabulary *v, qd_error *error);
bool qd_read_vocab_txt(const qd_file *file, qd_vocabulary *v, qd_error *error);
bool qd_read_merges_txt(const qd_file *file, qd_vocabulary *v, qd_error *error);
/* Leaves a sorted vocabulary with merges, and fills `f` as if from a tokenizer.json. */
bool qd_read_tekken(const qd_file *file, qd_tokenizer_files *f, qd_tokenizer *t, qd_error *error);
/* The chat template for a `version` of tekken.json, or NULL if quantd has none. */
const char *qd_tekken_template(const char *version);

/* What WordPiece and Unigram need beside their tokens. It comes after the specials. */
bool qd_read_encoders_settings(const qd_tokenizer_files *f, qd_tokenizer *t, qd_error *error);

bool qd_read_templates(const qd_tokenizer_files *f, qd_tokenizer *t, qd_error *error);
/* Takes a sorted vocabulary, and leaves it closed. */
bool qd_read_added_tokens(const qd_tokenizer_files *f, qd_tokenizer *t, qd_error *error);
/* Special tokens, the affixes, and the tokens that stop generation. */
bool qd_read_specials(const qd_tokenizer_files *f, qd_tokenizer *t, qd_error *error);

#endif
