/* What all plans that run a model on text have: the network, its samples, the scratch file, and one
 * measure of progress over their passes. */
#ifndef QD_PLAN_TEXT_SESSION_H
#define QD_PLAN_TEXT_SESSION_H

#include "plan/plan.h"
#include "plan/text/samples.h"

typedef struct qd_session {
    qd_plan *plan;
    qd_text_job job;
    qd_text_controls controls; /* its `scratch_sink` is always set */
    qd_network network;
    qd_samples samples;
    double *layer_errors;

    /* While a pass runs. */
    const qd_runner *runner; /* the caller's, which alone is told of bytes */
    qd_phase phase;
    double operations_done, operations_of_pass;
    uint64_t bytes_told;
} qd_session;

/* The plan owns the session. `model` is what runs, and `folder` has its tokenizer. */
qd_session *qd_session_new(qd_plan *plan, const qd_text_job *job, const qd_checkpoint *model,
                           const qd_checkpoint *folder, qd_sampling sampling, qd_error *error);

/* A folder's checkpoint without the names of training's wrappers, which the plan owns; or any other
 * as it is. The tensors keep their order. */
const qd_checkpoint *qd_session_unwrap(qd_plan *plan, const qd_checkpoint *checkpoint,
                                       qd_error *error);

/* Adds a pass to the plan's cost, and fails if that takes more memory than there is. */
bool qd_session_expect(qd_session *session, qd_pass_cost cost, qd_error *error);
/* Makes the scratch file this large. */
bool qd_session_reserve(const qd_session *session, uint64_t bytes, qd_error *error);

/* Starts an engine for passes. `runner` may be NULL, and must last until the engine stops. */
bool qd_session_start(qd_session *session, const qd_runner *runner, qd_engine *engine,
                      qd_error *error);
/* The next pass, at the start of the scratch file. `operations` is its part of the run's progress.
 */
qd_pass qd_session_pass(qd_session *session, qd_engine *engine, const char *phase,
                        qd_sequences sequences, double operations);
/* Tells the runner of whatever progress is left. */
bool qd_session_finish(qd_session *session, qd_error *error);

/* Runs the pass that fills the plan's `quality`, and warns of a large loss. */
bool qd_session_compare(qd_session *session, qd_engine *engine, const qd_network *other,
                        qd_sequences sequences, qd_error *error);

#endif
