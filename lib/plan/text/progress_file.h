/* What a run keeps in the scratch file so that a later one can go on from where it was cut off:
 *
 *     fingerprint (16 bytes)  next block (u64)  for each task: its error sums and faults
 *
 * The fingerprint covers the weights, the tokens, the options and every tensor's layout. Under
 * another one, a run starts from the beginning. */
#ifndef QD_PLAN_TEXT_PROGRESS_FILE_H
#define QD_PLAN_TEXT_PROGRESS_FILE_H

#include "plan/text/session.h"

typedef struct qd_progress_file {
    int fd;
    qd_sink sink; /* that writes to it */
    uint64_t offset;
    qd_task *tasks;
    size_t count;
    uint64_t fingerprint[2];
} qd_progress_file;

uint64_t qd_progress_bytes(size_t tasks);

/* Takes the fingerprint. If the file has the same, gives the tasks what was saved of them and sets
 * `next`; else that is 0. */
bool qd_progress_open(qd_progress_file *file, const qd_session *session, qd_engine *engine,
                      size_t *next, qd_error *error);
/* Once all that the blocks before `next` have written is on the disk, says so there. */
bool qd_progress_save(const qd_progress_file *file, size_t next, qd_error *error);

#endif
