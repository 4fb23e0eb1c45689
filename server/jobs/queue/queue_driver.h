/* The two kinds of queue. queue.h says what most members do. */
#ifndef JOBS_QUEUE_QUEUE_DRIVER_H
#define JOBS_QUEUE_QUEUE_DRIVER_H

#include "blobs/results.h"
#include "jobs/running.h"

typedef struct queue_driver {
    bool (*start)(void (*on_finish)(job *), qd_error *);
    void (*stop)(moment deadline);
    bool (*has_room)(const char *owner, qd_error *);
    bool (*blocks)(const job *);
    bool (*submit)(job *, qd_error *);
    job *(*peek)(const char *id, const char *viewer);
    /* Makes a job into a copy of a row that is unfinished. */
    void (*follow)(job *, stored_job *);
    bool (*cancel)(job *, qd_error *);
    void (*abandon)(job *);
    void (*count)(size_t *queued, size_t *running);
    size_t (*count_of)(const char *owner);
} queue_driver;

extern const queue_driver local_queue, cluster_queue;

#endif
