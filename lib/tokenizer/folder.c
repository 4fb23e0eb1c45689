/* One tokenizer from the several files that may each hold a part of it. */
#include "tokenizer/folder.h"

#include <fnmatch.h>

#include "core/warnings.h"
#include "tokenizer/bpe.h"
#include "tokenizer/readers.h"

static bool has_merges(const qd_vocabulary *v, qd_error *error) {
    return v->merge_count > 0 || qd_fail(error, QD_MALFORMED_FILE, "it has no merges");
}

/* Makes pieces of a tokenizer.json that came from SentencePiece. llama.cpp joins first the pair
 * whose token scores highest, so a token's score is minus the rank of its first merge. */
static void score_by_merges(qd_vocabulary *v) {
    float last = -(float)v->merge_count;
    for (size_t id = 0; id < v->count; id++) {
        qd_token *token = &v->tokens[id];
        if (token->type != QD_TOKEN_NORMAL)
            continue;
        token->score = last;
        if (!fnmatch("<0x[[:xdigit:]][[:xdigit:]]>", qd_token_text(v, id), 0))
            token->type = QD_TOKEN_BYTE;
    }
    for (size_t rank = 0, at = 0; rank < v->merge_count; rank++) {
        int64_t id = qd_merge_next(v, &at).joined;
        if (id >= 0 && v->tokens[id].score == last)
            v->tokens[id].score = -(float)rank;
    }
}

/* Not so where transformers 5 has made the merges: it orders them by id, and so joins spaces first,
 * which the pieces of Llama 2 and Mistral join last. */
static bool scores_follow_merges(const qd_vocabulary *v) {
    float last = INFINITY;
    for (size_t rank = 0, at = 0; rank < v->merge_count; rank++) {
        int64_t id = qd_merge_next(v, &at).joined;
        if (id < 0 || v->tokens[id].type != QD_TOKEN_NORMAL)
            continue;
        if (v->tokens[id].score > last)
            return false;
        last = v->tokens[id].score;
    }
    return true;
}

/* The first token of tokenizer.json that `pieces` lacks or spells otherwise, or -1. An added token
 * does not count, because it will take its piece's place. */
static int64_t first_difference(const json_t *rest, const qd_vocabulary *json,
                                const qd_vocabulary *pieces, bool *is_added) {
    const json_t *list = qd_setting(rest, "added_tokens");
    for (size_t i = 0; i < json_array_size(list); i++) {
        int64_t id = qd_id_of(qd_setting(json_array_get(list, i), "id"));
        if ((uint64_t)id < json->count)
            is_added[id] = true;
    }
    for (size_t id = 0; id < json->count; id++)
        if (json->tokens[id].type != QD_TOKEN_ABSENT && !is_added[id] &&
            (pieces->tokens[id].type == QD_TOKEN_ABSENT ||
             strcmp(qd_token_text(json, id), qd_token_text(pieces, id)) != 0))
            return (int64_t)id;
    return -1;
}

/* Keeps the merges of tokenizer.json, which is also the only one to say which tokens are added. */
static void adopt_pieces(qd_vocabulary *v, qd_vocabulary *pieces) {
    qd_vocabulary json = *v;
    v->tokens = pieces->tokens, v->text = pieces->text;
    pieces->tokens = json.tokens, pieces->text = json.text;
    for (size_t id = 0; id < v->count; id++)
        if (v->tokens[id].type == QD_TOKEN_USER_DEFINED)
            v->tokens[id].type = QD_TOKEN_NORMAL;
}

/* The classes of Llama and Gemma set up their own steps, whatever tokenizer.json has. */
static bool read_steps_of_pieces(const qd_tokenizer_files *f, bool adds_space,
                                 qd_pipeline *pipeline, qd_error *error) {
    qd_error unknown;
    if (qd_pipeline_from_steps(f->rest, pipeline, &unknown))
        return true;
    *pipeline = (qd_pipeline){.prefix = adds_space ? QD_PREFIX_ALL : QD_PREFIX_NONE};
    return f->loader == QD_LLAMA_TOKENIZER || qd_model_type_matches(f, "gemma*") ||
           qd_warn(f->warnings, QD_OUTPUTS_DIFFER, NULL, error,
                   "tokenizer.json: %.330s; remove that file if tokenizer.model is the right one",
                   unknown.detail);
}

/* A tokenizer.model has the true scores and types, but it is stale if someone has since changed
 * tokenizer.json, which is all that transformers reads. */
static bool read_pieces_beside_json(const qd_tokenizer_files *f, const qd_file *file,
                                    qd_tokenizer *t, bool *adopted, qd_error *error) {
    qd_vocabulary *v = &t->vocabulary, pieces = {0};
    bool adds_space = false, *is_added = qd_allocate(v->count, sizeof *is_added, error);
    bool ok = is_added && qd_vocabulary_init(&pieces, v->count, error) &&
              (qd_read_sentencepiece(file, &pieces, &adds_space, error) ||
               qd_blame(error, "file", "tokenizer.model"));
    int64_t id = ok ? first_difference(f->rest, v, &pieces, is_added) : -1;
    *adopted = ok && id < 0;
    if (*adopted) {
        adopt_pieces(v, &pieces);
        ok = read_steps_of_pieces(f, adds_space, &t->pipeline, error);
    } else if (ok) {
        ok = qd_warn(f->warnings, QD_ASSUMPTION, NULL, error,
                     "tokenizer.model is not used, because token %" PRId64
                     " of tokenizer.json, '%.100s', is not its piece of that id",
                     id, qd_token_text(v, (size_t)id));
    }
    free(is_added);
    qd_vocabulary_free(&pieces);
    return ok;
}

/* Mistral Small 3.1 and its fine-tunes were published with Tekken's vocabulary and Llama 3's regex.
 */
static bool mend_mistrals_regex(const qd_tokenizer_files *f, qd_tokenizer *t, qd_error *error) {
    enum { FEWEST_TEKKEN_TOKENS = 100000 };
    const qd_vocabulary *v = &t->vocabulary;
    bool is_tekken = v->sorted.count > FEWEST_TEKKEN_TOKENS &&
                     qd_model_type_matches(f, "@(mistral*|ministral*)") &&
                     (qd_token_find(v, "[INST]") >= 0 ||
                      json_is_true(qd_setting(f->settings, "fix_mistral_regex")));
    if (!is_tekken || !qd_is_byte_level(&t->pipeline) || !strcmp(t->pipeline.name, "tekken"))
        return true;
    return qd_pipeline_from_name("tekken", &t->pipeline, error) &&
           qd_warn(f->warnings, QD_ASSUMPTION, NULL, error,
                   "the regex in tokenizer.json is not the one that Mistral trained with; quantd "
                   "takes Tekken's, as transformers does with fix_mistral_regex=True");
}

static bool read_json(qd_tokenizer_files *f, const qd_file *file, qd_tokenizer *t,
                      qd_error *error) {
    qd_vocabulary *v = &t->vocabulary;
    if (!qd_read_tokenizer_json(file, v, &f->rest, error))
        return qd_blame(error, "file", "tokenizer.json");
    /* Beside byte-level BPE, a tokenizer.model is tiktoken's. */
    const qd_file *pieces = qd_checkpoint_extra(f->folder, "tokenizer.model");
    bool has_pieces =
        pieces && json_is_true(qd_setting(qd_setting(f->rest, "model"), "byte_fallback"));
    if (has_pieces && !read_pieces_beside_json(f, pieces, t, &has_pieces, error))
        return false;
    if (has_pieces && !qd_vocabulary_sort(v, error))
        return false;
    if (has_pieces && !scores_follow_merges(v))
        score_by_merges(v);
    if (has_pieces)
        return true;
    if (!qd_pipeline_from_steps(f->rest, &t->pipeline, error) ||
        (t->pipeline.model == QD_BPE && !has_merges(v, error)) || !qd_vocabulary_sort(v, error))
        return qd_blame(error, "file", "tokenizer.json");
    if (t->pipeline.model == QD_BPE && !qd_is_byte_level(&t->pipeline))
        score_by_merges(v);
    return mend_mistrals_regex(f, t, error);
}

static bool read_pieces(qd_tokenizer_files *f, const qd_file *file, qd_tokenizer *t,
                        qd_error *error) {
    bool adds_space;
    if (!qd_read_sentencepiece(file, &t->vocabulary, &adds_space, error) ||
        !qd_vocabulary_sort(&t->vocabulary, error))
        return qd_blame(error, "file", "tokenizer.model");
    t->pipeline.prefix = adds_space ? QD_PREFIX_ALL : QD_PREFIX_NONE;
    f->loader = QD_LLAMA_TOKENIZER;
    return true;
}

/* These two files do not say how text is split, so only the tokenizer's class can. */
static bool read_vocab_and_merges(const qd_tokenizer_files *f, const qd_file *vocab,
                                  const qd_file *merges, qd_tokenizer *t, qd_error *error) {
    qd_vocabulary *v = &t->vocabulary;
    if (f->loader != QD_GPT2_TOKENIZER && f->loader != QD_QWEN2_TOKENIZER)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "vocab.json and merges.txt do not say how to split text, so they need a "
                       "tokenizer.json, or a `tokenizer_class` of GPT2Tokenizer or Qwen2Tokenizer "
                       "in tokenizer_config.json");
    if (!qd_read_vocab_json(vocab, v, error) || !qd_vocabulary_sort(v, error))
        return qd_blame(error, "file", "vocab.json");
    if (!qd_read_merges_txt(merges, v, error) || !has_merges(v, error))
        return qd_blame(error, "file", "merges.txt");
    return qd_pipeline_from_name(f->loader == QD_GPT2_TOKENIZER ? "gpt-2" : "qwen2", &t->pipeline,
                                 error);
}

static bool read_vocabulary(qd_tokenizer_files *f, qd_tokenizer *t, qd_error *error) {
    const qd_file *json = qd_checkpoint_extra(f->folder, "tokenizer.json");
    const qd_file *pieces = qd_checkpoint_extra(f->folder, "tokenizer.model");
    const qd_file *tekken = qd_checkpoint_extra(f->folder, "tekken.json");
    const qd_file *vocab = qd_checkpoint_extra(f->folder, "vocab.json");
    const qd_file *merges = qd_checkpoint_extra(f->folder, "merges.txt");
    if (json)
        return read_json(f, json, t, error);
    if (pieces)
        return read_pieces(f, pieces, t, error);
    if (tekken)
        return qd_read_tekken(tekken, f, t, error) || qd_blame(error, "file", "tekken.json");
    if (vocab && merges)
        return read_vocab_and_merges(f, vocab, merges, t, error);
    if ((vocab = qd_checkpoint_extra(f->folder, "vocab.txt")) &&
        qd_setting_is(f->folder->config, "model_type", "bert")) {
        t->pipeline.model = QD_WORDPIECE;
        return (qd_read_vocab_txt(vocab, &t->vocabulary, error) &&
                qd_vocabulary_sort(&t->vocabulary, error)) ||
               qd_blame(error, "file", "vocab.txt");
    }
    return qd_fail(error, QD_UNSUPPORTED_MODEL,
                   "the model has no tokenizer.json, no tokenizer.model, no tekken.json, and no "
                   "vocab.json with "
                   "merges.txt");
}

/* Two classes let tokenizer_config.json say where a space is put. */
static void read_prefix(const qd_tokenizer_files *f, qd_tokenizer *t) {
    qd_pipeline *p = &t->pipeline;
    t->prefix_space = qd_flag_of(qd_setting(f->settings, "add_prefix_space"));
    if (f->loader == QD_GPT2_TOKENIZER && qd_is_byte_level(p) && t->prefix_space == QD_YES)
        p->prefix = QD_PREFIX_UNSPACED;
    if (f->loader != QD_LLAMA_TOKENIZER || qd_is_byte_level(p))
        return;
    if (t->prefix_space == QD_NO)
        p->prefix = QD_PREFIX_NONE;
    else if (t->prefix_space == QD_YES || p->prefix != QD_PREFIX_NONE)
        p->prefix =
            json_is_true(qd_setting(f->settings, "legacy")) ? QD_PREFIX_UNSPACED : QD_PREFIX_FIRST;
}

/* Gemma 4 needs its BOS, which some of its published files leave to the chat template. */
static bool settle_gemma4(const qd_tokenizer_files *f, qd_tokenizer *t, qd_error *error) {
    qd_pipeline *p = &t->pipeline;
    if (!qd_model_type_matches(f, "gemma4*"))
        return true;
    if (t->before.id < 0 && t->specials[QD_BOS] >= 0)
        t->before = (qd_affix){QD_YES, t->specials[QD_BOS]};
    p->is_gemma4 = p->model == QD_BPE && !qd_is_byte_level(p) && p->prefix == QD_PREFIX_NONE;
    return !p->is_gemma4 || t->vocabulary.merge_count ||
           qd_merges_from_scores(&t->vocabulary, error);
}

bool qd_tokenizer_from_folder(const qd_checkpoint *folder, size_t vocab_size, qd_tokenizer *t,
                              qd_list *warnings, qd_error *error) {
    qd_tokenizer_files f;
    *t = (qd_tokenizer){0};
    bool ok = qd_tokenizer_files_open(&f, folder, warnings, error) &&
              qd_vocabulary_init(&t->vocabulary, vocab_size, error) &&
              read_vocabulary(&f, t, error) && qd_read_templates(&f, t, error) &&
              qd_read_added_tokens(&f, t, error) && qd_read_specials(&f, t, error) &&
              qd_read_encoders_settings(&f, t, error);
    if (ok)
        read_prefix(&f, t);
    ok = ok && settle_gemma4(&f, t, error);
    if (!ok)
        qd_tokenizer_free(t);
    qd_tokenizer_files_close(&f);
    return ok;
}
