#include "jobs/scheduler/places.h"

#include "base/config.h"
#include "base/disk.h"
#include "database/shared_queue.h"
#include "jobs/limits/memory.h"

enum {
    PASSING_FACTOR = 16,
    MAX_PASSING = 2, /* and as many again for short jobs alone */
    MAX_OWNER_TRANSFERS = 16,
    MAX_TRANSFERS = 256,
};
/* For so long, a download keeps a worker from the next job of the shared queue. That leaves the job
 * to a replica that has nothing to do. */
#define FRESH_DOWNLOAD (SECOND / 2)

struct job_list running = TAILQ_HEAD_INITIALIZER(running);
static size_t taken[PASSING + 1];

size_t places_taken(void) { return taken[IN_TRANSFER] + taken[ON_WORKER] + taken[PASSING]; }

static bool computes(const job *self) { return self->run->turn.place >= ON_WORKER; }
static size_t max_tickets(void) { return config.workers + 1; }

bool ticket_take(job *self) {
    if (!self->run->turn.has_ticket && self->run->turn.line->tickets < max_tickets()) {
        self->run->turn.has_ticket = true;
        self->run->turn.line->tickets++;
    }
    return self->run->turn.has_ticket;
}

void ticket_return(job *self) {
    self->run->turn.line->tickets -= self->run->turn.has_ticket;
    self->run->turn.has_ticket = false;
}

static void enter(job *self, job_place place) {
    job_turn *turn = &self->run->turn;
    turn->place = place;
    turn->since = steady_now();
    turn->memory = computes(self) ? self->run->cost.memory : 0;
    memory_set_aside(turn->memory);
    taken[place]++;
    ++*(computes(self) ? &turn->line->computing : &turn->line->transferring);
    TAILQ_INSERT_TAIL(&running, self, run->link);
    if (computes(self)) {
        ticket_return(self);
        line_served(turn->line);
    }
}

void place_leave(job *self) {
    job_turn *turn = &self->run->turn;
    memory_give_back(turn->memory);
    turn->memory = 0;
    taken[turn->place]--;
    --*(computes(self) ? &turn->line->computing : &turn->line->transferring);
    TAILQ_REMOVE(&running, self, run->link);
    turn->place = NOWHERE;
}

typedef struct survey {
    moment shortest, longest; /* of the jobs that compute */
    job_limits any;
} survey;

/* A job that has outrun its estimate counts as long as it has taken. */
static survey look_around(void) {
    survey s = {INT64_MAX, 0, {INT64_MAX, memory_available(), true}};
    moment time = steady_now();
    const job *each;
    TAILQ_FOREACH (each, &running, run->link) {
        if (!computes(each))
            continue;
        moment length = MAX(each->run->cost.time, time - each->run->turn.since);
        s.shortest = MIN(s.shortest, length);
        s.longest = MAX(s.longest, length);
        /* They run one at a time, so that the one to blame does not take the others with it. */
        s.any.takes_suspects &= each->run->crashes < SUSPECT_CRASHES;
    }
    if (!s.longest && s.any.memory == config.max_memory)
        s.any.memory = UINT64_MAX; /* one that can never fit starts, to say so */
    return s;
}

static job_limits passing_limits(survey s) {
    moment most = taken[PASSING] < MAX_PASSING       ? INT64_MAX
                  : taken[PASSING] < 2 * MAX_PASSING ? SHORT_TIME
                                                     : 0;
    return (job_limits){MIN(most, s.shortest / PASSING_FACTOR), s.any.memory, s.any.takes_suspects};
}

/* While the job whose turn it is waits for memory, only such jobs start as will hardly delay it. */
static job *next_to_compute(job_place *place) {
    survey s = look_around();
    *place = taken[ON_WORKER] < config.workers ? ON_WORKER : PASSING;
    if (*place == PASSING)
        return lines_choose(passing_limits(s));
    job *next = lines_choose((job_limits){INT64_MAX, UINT64_MAX, s.any.takes_suspects});
    if (!next || next->run->cost.memory <= s.any.memory)
        return next;
    s.any.time = MAX(s.longest / PASSING_FACTOR, SHORT_TIME);
    return lines_choose(s.any);
}

job *places_fill(void) {
    job *next = NULL;
    job_place place = NOWHERE;
    while (!next && lines_next_listed(NULL)) {
        if (!(next = next_to_compute(&place)) && taken[IN_TRANSFER] < MAX_TRANSFERS) {
            next = lines_choose_download(MAX_OWNER_TRANSFERS, max_tickets());
            place = IN_TRANSFER;
        }
        if (!next)
            return NULL;
        line_leave(next);
        /* It was accepted, and would only fail. */
        if (next->run->kept && next->kind == JOB_OWN && disk_is_exhausted()) {
            line_join(next, NEEDS_DISK);
            next = NULL;
        }
    }
    if (next && next->run->turn.list == NEEDS_TICKET)
        ticket_take(next);
    if (next)
        enter(next, place);
    return next;
}

bool place_for_computing(job *self) {
    job_place had = self->run->turn.place, place = had;
    moment since = self->run->turn.since;
    place_leave(self);
    bool ok = had == ON_WORKER && self->run->cost.memory <= look_around().any.memory;
    if (!ok) {
        line_join(self, line_list_for(self));
        ok = next_to_compute(&place) == self;
        line_leave(self);
    }
    if (!ok && had == PASSING) { /* it keeps that place if it is as short as it seemed */
        job_limits limits = passing_limits(look_around());
        ok = self->run->cost.time <= MAX(limits.time, SHORT_TIME) &&
             self->run->cost.memory <= limits.memory;
        place = PASSING;
    }
    enter(self, ok ? place : IN_TRANSFER);
    self->run->turn.since = had == place ? since : self->run->turn.since;
    return ok;
}

void place_for_transfer(job *self) {
    if (self->run->turn.line->transferring < MAX_OWNER_TRANSFERS &&
        taken[IN_TRANSFER] < MAX_TRANSFERS) {
        place_leave(self);
        enter(self, IN_TRANSFER);
    }
}

vacancy places_vacancy(void) {
    size_t busy = taken[ON_WORKER];
    const job *each;
    TAILQ_FOREACH (each, &running, run->link)
        busy += each->run->turn.place == IN_TRANSFER &&
                steady_now() - each->run->turn.since < FRESH_DOWNLOAD;
    job_limits passing = passing_limits(look_around());
    vacancy v = {.has_worker = busy < config.workers && !lines_next_listed(NULL),
                 /* One that was taken to pass, and has not started yet, is enough. */
                 .may_pass =
                     !lines_choose((job_limits){MAX(passing.time, SHORT_TIME), UINT64_MAX, true}),
                 .may_download = taken[IN_TRANSFER] < MAX_TRANSFERS,
                 .passing = passing,
                 .busy_owners = json_array()};
    if (busy > taken[ON_WORKER]) /* a download may turn out to be of any length */
        v.passing.time = MIN(passing.time, SHORT_TIME);
    for (const line *own = NULL; (own = lines_next(own));)
        if (!v.may_download || own->tickets >= max_tickets() ||
            own->transferring >= MAX_OWNER_TRANSFERS)
            json_array_append_new(v.busy_owners, json_string(own->owner));
    return v;
}
