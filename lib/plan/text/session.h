/* What all plans that run a model on text have: the network, its samples and the scratch file. */
#ifndef QD_PLAN_TEXT_SESSION_H
#define QD_PLAN_TEXT_SESSION_H

#include "plan/text/progress_file.h"

typedef struct qd_session {
    qd_plan *plan;
    qd_text_job job;
    const qd_checkpoint *model, *folder; /* the first is run, and the second has its tokenizer */
    qd_network network;
    qd_sampling sampling;
    qd_samples samples; /* until the text is sampled, only a guess at their counts */
    qd_sink scratch;
    uint64_t reserved; /* the size that the scratch file has been given */
    qd_progress_file progress;
    double *layer_errors;
    qd_phase phase;
} qd_session;

/* The plan owns the session. */
qd_session *qd_session_new(qd_plan *plan, const qd_text_job *job, const qd_checkpoint *model,
                           const qd_checkpoint *folder, qd_sampling sampling, qd_error *error);

/* A folder's checkpoint without the names of training's wrappers, which the plan owns; or any other
 * as it is. The tensors keep their order. */
const qd_checkpoint *qd_session_unwrap(qd_plan *plan, const qd_checkpoint *checkpoint,
                                       qd_error *error);

/* The runner may be NULL. */
qd_text_source qd_text_of(const qd_session *session, const qd_runner *runner);

/* The first stage of such a plan. Its context is the session. */
qd_stage_run qd_sample_text;

/* Of a stage that is one pass. */
qd_stage qd_cost_of_pass(const qd_session *session, qd_pass_cost cost, size_t threads);
/* Gives the scratch file the size that the plan's stages need, and makes a pass after the progress
 * file. Its progress is that of the stage that runs. */
bool qd_start_pass(qd_session *session, qd_engine *engine, const char *phase,
                   qd_sequences sequences, qd_pass *pass, qd_error *error);

/* Runs the pass that fills the plan's `quality`, and warns of a large loss. */
bool qd_session_compare(qd_session *session, qd_engine *engine, const qd_network *other,
                        qd_sequences sequences, qd_error *error);

#endif
