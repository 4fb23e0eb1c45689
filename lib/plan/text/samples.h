/* A user's text, cut into sequences of one length. */
#ifndef QD_PLAN_TEXT_SAMPLES_H
#define QD_PLAN_TEXT_SAMPLES_H

#include "engine/layers/pass.h"
#include "plan/options/values.h"
#include "tokenizer/text.h"

typedef struct qd_samples {
    size_t context;
    uint32_t *ids;
    qd_sequences used, held_out; /* both point into `ids` */
} qd_samples;

typedef enum qd_sampling {
    QD_FROM_THE_START, /* as llama.cpp's tools take a text; nothing is held out */
    QD_WITH_HELD_OUT,  /* spread over the text, with some kept apart to judge by */
} qd_sampling;

/* `model` has the tokenizer. The caller frees `ids`, after a failure too. */
bool qd_take_samples(const qd_checkpoint *model, const qd_network *network, qd_text_source text,
                     const qd_option_values *options, qd_sampling sampling, qd_samples *samples,
                     qd_list *warnings, qd_error *error);

/* It tokenizes nothing: the counts follow from the size of the text, and there are no ids. */
bool qd_guess_samples(const qd_network *network, qd_text_source text,
                      const qd_option_values *options, qd_sampling sampling, qd_samples *samples,
                      qd_error *error);

#endif
