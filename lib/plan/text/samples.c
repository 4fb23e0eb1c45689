#include "plan/text/samples.h"

#include "core/warnings.h"

enum {
    DEFAULT_TOKENS = 16384,
    DEFAULT_CONTEXT = 512,
    MIN_CONTEXT = 8,
    MAX_HELD_OUT_TOKENS = 4096,
    USED_PER_HELD_OUT = 4,
    SPREAD = 8, /* a long text is sampled over this many times the tokens that are needed */
    FEW_TOKEN_BYTES = 2, /* as in an .npy of uint16; prose takes twice that */
    FEW_TOKENS = 2048,   /* below this, the result says more of the text than of the model */
};

typedef struct counts {
    size_t context, used, held_out; /* the last two are of sequences */
} counts;

static bool count_wanted(const qd_network *network, const qd_option_values *options,
                         qd_sampling sampling, counts *c, qd_error *error) {
    size_t longest = qd_size_of(network, QD_CONTEXT),
           tokens = qd_given(options, QD_OPTION_TOKENS) ? (size_t)options->tokens : DEFAULT_TOKENS;
    c->context = qd_given(options, QD_OPTION_CONTEXT)
                     ? (size_t)options->context
                     : QD_MAX(QD_MIN(QD_MIN(DEFAULT_CONTEXT, longest), tokens), MIN_CONTEXT);
    if (c->context > longest)
        return qd_fail(error, QD_INVALID_OPTION,
                       "a `context` of %zu tokens is more than the model's own, %zu", c->context,
                       longest);
    if (c->context > tokens)
        return qd_fail(error, QD_INVALID_OPTION,
                       "`tokens` must be at least `context`, which is %zu", c->context);
    c->used = tokens / c->context;
    c->held_out =
        sampling == QD_WITH_HELD_OUT
            ? QD_MAX(QD_MIN(MAX_HELD_OUT_TOKENS / c->context, c->used / USED_PER_HELD_OUT), 1)
            : 0;
    return true;
}

/* A short text gets fewer sequences, and a very short one shorter ones. */
static bool fit_to_text(counts *c, size_t tokens, qd_error *error) {
    if (tokens >= (c->used + c->held_out) * c->context)
        return true;
    size_t fewest = c->held_out ? QD_MIN(c->used, USED_PER_HELD_OUT) + 1 : 1;
    if (tokens < fewest * MIN_CONTEXT)
        return qd_fail(error, QD_EMPTY_INPUT,
                       "`text` has only %zu tokens; it needs at least %zu, and should have %d",
                       tokens, fewest * MIN_CONTEXT, DEFAULT_TOKENS + MAX_HELD_OUT_TOKENS);
    c->context = QD_MIN(c->context, tokens / fewest);
    size_t sequences = tokens / c->context;
    c->held_out = QD_MIN(c->held_out, QD_MAX(sequences / (USED_PER_HELD_OUT + 1), 1));
    c->used = QD_MIN(c->used, sequences - c->held_out);
    return true;
}

/* As llama.cpp's tools do, this puts the BOS in place of a sequence's first token. */
static void cut(const qd_tokens *tokens, counts c, qd_sampling sampling, uint32_t *ids) {
    size_t taken = c.used + c.held_out,
           available = sampling == QD_WITH_HELD_OUT ? tokens->ids.count / c.context : taken;
    uint32_t *next[2] = {ids, ids + c.used * c.context};
    for (size_t i = 0; i < taken; i++) {
        uint32_t **to = &next[(i + 1) * c.held_out / taken > i * c.held_out / taken];
        memcpy(*to, (const uint32_t *)tokens->ids.items + i * available / taken * c.context,
               c.context * sizeof *ids);
        if (tokens->bos >= 0)
            **to = (uint32_t)tokens->bos;
        *to += c.context;
    }
}

static bool make_room(counts c, qd_samples *samples, qd_error *error) {
    uint32_t *ids = qd_allocate((c.used + c.held_out) * c.context, sizeof *ids, error);
    if (ids)
        *samples = (qd_samples){.context = c.context,
                                .ids = ids,
                                .used = {ids, c.used * c.context},
                                .held_out = {ids + c.used * c.context, c.held_out * c.context}};
    return ids != NULL;
}

static bool warn_of_name(const qd_file *json_named_txt, qd_list *warnings, qd_error *error) {
    return !json_named_txt ||
           qd_warn(warnings, QD_ASSUMPTION, NULL, error,
                   "text '%s' starts like JSON, but its name makes it plain text; end the name "
                   "with .jsonl to have it read as documents or chats",
                   json_named_txt->name);
}

bool qd_take_samples(const qd_checkpoint *model, const qd_network *network, qd_text_source text,
                     const qd_option_values *options, qd_sampling sampling, qd_samples *samples,
                     qd_list *warnings, qd_error *error) {
    counts wanted = {0};
    qd_tokens tokens;
    *samples = (qd_samples){0};
    if (!count_wanted(network, options, sampling, &wanted, error))
        return false;
    /* Sequences from a spread of several files could miss a short one. */
    size_t spread = wanted.held_out && text.count == 1 ? SPREAD : 1;
    if (!qd_read_tokens(model, qd_size_of(network, QD_VOCABULARY), text,
                        (wanted.used + wanted.held_out) * wanted.context * spread, wanted.context,
                        &tokens, error))
        return false;
    counts c = wanted;
    size_t found = tokens.ids.count;
    bool ok = warn_of_name(tokens.json_named_txt, warnings, error) &&
              fit_to_text(&c, found, error) && make_room(c, samples, error);
    if (ok)
        cut(&tokens, c, sampling, samples->ids);
    qd_tokens_free(&tokens);
    bool falls_short = samples->used.tokens < wanted.used * wanted.context &&
                       (samples->used.tokens < FEW_TOKENS || qd_given(options, QD_OPTION_TOKENS) ||
                        c.context < wanted.context);
    return ok && (!falls_short || qd_warn(warnings, QD_LITTLE_TEXT, NULL, error,
                                          "`text` has only %zu tokens, so %zu are used, in "
                                          "sequences of %zu; more text gives a better result",
                                          found, samples->used.tokens, c.context));
}

bool qd_guess_samples(const qd_network *network, qd_text_source text,
                      const qd_option_values *options, qd_sampling sampling, qd_samples *samples,
                      qd_error *error) {
    enum { FEWEST_TOKENS = (USED_PER_HELD_OUT + 1) * MIN_CONTEXT };
    counts c = {0};
    bool ok =
        count_wanted(network, options, sampling, &c, error) &&
        fit_to_text(&c, QD_MAX(qd_guess_text_bytes(text) / FEW_TOKEN_BYTES, FEWEST_TOKENS), error);
    *samples = (qd_samples){.context = c.context,
                            .used.tokens = c.used * c.context,
                            .held_out.tokens = c.held_out * c.context};
    return ok;
}
