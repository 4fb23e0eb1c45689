/* What the tokenizers of BERT and XLM-RoBERTa have beside their tokens. */
#include <resolv.h>

#include "tokenizer/readers.h"

/* transformers' class has these unless a file names others. */
static int64_t take_special(const qd_tokenizer_files *f, qd_tokenizer *t, const char *name,
                            const char *usual) {
    const char *named = qd_content_of(qd_named_token(f, name));
    int64_t id = qd_token_find(&t->vocabulary, named ? named : usual);
    if (id >= 0)
        t->vocabulary.tokens[id].type = QD_TOKEN_CONTROL;
    return id;
}

static bool read_wordpiece(const qd_tokenizer_files *f, qd_tokenizer *t, qd_error *error) {
    int64_t *ids = t->specials;
    ids[QD_BOS] = take_special(f, t, "cls_token", "[CLS]");
    ids[QD_EOS] = ids[QD_SEP] = take_special(f, t, "sep_token", "[SEP]");
    ids[QD_UNK] = take_special(f, t, "unk_token", "[UNK]");
    ids[QD_PAD] = take_special(f, t, "pad_token", "[PAD]");
    ids[QD_MASK] = take_special(f, t, "mask_token", "[MASK]");
    t->before = (qd_affix){QD_YES, ids[QD_BOS]};
    t->after = (qd_affix){QD_YES, ids[QD_SEP]};
    t->parts_pairs = QD_NO;
    const json_t *normalizer = qd_setting(f->rest, "normalizer");
    t->keeps_case = json_is_false(qd_setting(normalizer, "lowercase")) ||
                    json_is_false(qd_setting(normalizer, "strip_accents")) ||
                    json_is_false(qd_setting(f->settings, "do_lower_case"));
    /* sentence-transformers may lower the text itself, before the tokenizer sees it. */
    json_t *outer;
    if (!qd_read_extra(f->folder, "sentence_bert_config.json", &outer, error))
        return false;
    t->keeps_case &= !json_is_true(qd_setting(outer, "do_lower_case"));
    json_decref(outer);
    return (ids[QD_BOS] >= 0 && ids[QD_SEP] >= 0 && ids[QD_UNK] >= 0) ||
           qd_fail(error, QD_MALFORMED_FILE,
                   "the vocabulary lacks its `cls_token`, `sep_token` or `unk_token`");
}

static bool read_unigram(const qd_tokenizer_files *f, qd_tokenizer *t, qd_error *error) {
    const json_t *step = qd_setting(f->rest, "normalizer"),
                 *steps = qd_setting(step, "normalizers");
    const char *map = json_string_value(
        qd_setting(steps ? json_array_get(steps, 0) : step, "precompiled_charsmap"));
    int64_t unknown = qd_id_of(qd_setting(qd_setting(f->rest, "model"), "unk_id"));
    if ((uint64_t)unknown >= t->vocabulary.count)
        return qd_fail(error, QD_MALFORMED_FILE, "tokenizer.json's `unk_id` is no token's");
    t->specials[QD_UNK] = unknown;
    t->vocabulary.tokens[unknown].type = QD_TOKEN_UNKNOWN;
    if (!map || !*map)
        return true;
    uint8_t *bytes = qd_list_extend(&t->character_map, strlen(map), 1, error);
    int length = bytes ? b64_pton(map, bytes, strlen(map)) : 0;
    t->character_map.count = (size_t)QD_MAX(length, 0);
    return bytes &&
           (length > 0 || qd_fail(error, QD_MALFORMED_FILE,
                                  "tokenizer.json's `precompiled_charsmap` is not base64"));
}

bool qd_read_encoders_settings(const qd_tokenizer_files *f, qd_tokenizer *t, qd_error *error) {
    return t->pipeline.model == QD_BPE ||
           (t->pipeline.model == QD_WORDPIECE ? read_wordpiece : read_unigram)(f, t, error);
}
