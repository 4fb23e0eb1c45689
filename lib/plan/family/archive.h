/* A family's result: a tar of its members' files, the model card and its chart. */
#ifndef QD_PLAN_FAMILY_ARCHIVE_H
#define QD_PLAN_FAMILY_ARCHIVE_H

#include "plan/plan.h"

/* Names and places the files of a member that has been placed. Call it for each in turn. */
bool qd_archive_member(qd_plan *family, size_t index, qd_error *error);
/* After the last: sets aside room for the card. */
bool qd_close_archive(qd_plan *family, qd_error *error);

/* Takes what a member would write alone, and puts its files where they lie in the family's. */
typedef struct qd_member_sink {
    qd_sink sink;
    const qd_sink *outer;
    const qd_result_file *own, *placed; /* the first is NULL if the member is one file */
    size_t count;
} qd_member_sink;

/* It also writes the member's headers. `self` must stay where it is. */
bool qd_open_member_sink(qd_member_sink *self, const qd_plan *family, size_t index,
                         const qd_sink *outer, qd_error *error);
/* Once the members have run. */
bool qd_write_card(const qd_plan *family, const qd_sink *sink, qd_error *error);

#endif
