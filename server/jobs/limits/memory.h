/* The account of --max-memory, and the meter that counts toward it what cannot be estimated.
 *
 * What a run takes follows from its plan, and is set aside before it starts. What it takes to open
 * the files and to make that plan shows only as it is done. So a thread meters that work: each of
 * its allocations is drawn from the account, and fails if there is no room. */
#ifndef JOBS_LIMITS_MEMORY_H
#define JOBS_LIMITS_MEMORY_H

#include "base/common.h"

/* So much of each thread's heap stays with the process when it is free, to spare page faults. */
enum { KEPT_HEAP = 16 << 20 };

/* None of these blocks. The first does not ask whether there is room. */
void memory_set_aside(uint64_t bytes);
void memory_give_back(uint64_t bytes);
uint64_t memory_available(void);

typedef struct meter_reading {
    uint64_t held, peak;
    uint64_t refused; /* what it would have held with the allocation that failed; or 0 */
} meter_reading;

/* Starts this thread's meter. The first `granted` bytes have been set aside already. */
void meter_start(uint64_t granted);
/* Goes on from its last reading, also after meter_release(). */
void meter_resume(uint64_t granted);
/* Stops counting, and leaves what was drawn in the account. Later calls give the same reading. */
meter_reading meter_stop(void);
/* Stops it too, and returns to the system what the work has freed. */
void meter_trim(void);
/* Does that, and gives back what was drawn. */
void meter_release(void);
/* Exchanges what was drawn for what `sets_aside` takes, while no other meter can draw. If that
 * finds no room, what the work still holds stays drawn until meter_release(). */
bool meter_hand_over(bool (*sets_aside)(void *context), void *context);
/* What to set aside before work that was refused is tried again. It is over --max-memory only if
 * the work can never fit. */
uint64_t meter_next_try(meter_reading reading);
/* Fails with QD_TOO_LARGE for such work. */
bool meter_could_fit(meter_reading reading, qd_error *error);

/* For work that does not wait in the queue. Runs it under the meter, and again whenever it was
 * refused and there is room for more, unless `is_wanted` says no. The work may stop the
 * meter itself, before a step that must not be repeated. */
bool memory_run(bool (*work)(void *context, qd_error *), void *context,
                bool (*is_wanted)(void *watch, uint64_t bytes), void *watch, qd_error *error);

/* The compute threads that help a thread count on its meter. */
typedef struct meter meter;
meter *meter_of_thread(void);
void meter_follow(meter *leader);

/* For allocations.c. Whether it may take so many more bytes; and a change in what it holds. */
bool meter_is_on(void);
bool meter_allows(size_t bytes);
void meter_count(int64_t bytes);

#endif
