/* A cluster's LISTEN and NOTIFY. A notice only hastens what a replica would find at its next beat,
 * so one that is lost loses nothing. */
#ifndef DATABASE_NOTICES_H
#define DATABASE_NOTICES_H

#include "base/common.h"

/* What has happened to a job. */
typedef enum notice { JOB_QUEUED, JOB_CANCELLED, JOB_ENDED, NOTICE_COUNT } notice;

void notice_send(notice what, const char *id);

/* All are called on one thread, whose queries have a connection to themselves. */
typedef struct hearers {
    void (*on_notice[NOTICE_COUNT])(const char *id); /* NULL for those that are not wanted */
    void (*on_beat)(void);                           /* while the database answers */
} hearers;

/* That thread is also the database's probe. */
bool notices_start(const hearers *given, qd_error *error);
void notices_stop(void);

moment beat_time(void);
/* The database's time at the latest beat. But 0 until it has answered us for a whole lease: before
 * that, a lease that has run out says nothing of its holder. */
moment trusted_time(void);

#endif
