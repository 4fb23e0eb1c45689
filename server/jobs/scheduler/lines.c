#include "jobs/scheduler/lines.h"

#include "database/shared_queue.h"

#define SHORTEST_CLASS (100 * SECOND / 1000000)
enum { PATIENCE = 100 };

/* There are as many lines as keys, so none is ever freed. */
static LIST_HEAD(, line) all, listed;
static uint64_t turns;

line *line_of(const char *owner) {
    line *found;
    LIST_FOREACH(found, &all, among_all)
    if (is(owner, found->owner))
        return found;
    if (!(found = calloc(1, sizeof *found)))
        return NULL;
    snprintf(found->owner, sizeof found->owner, "%s", owner);
    for (int list = 0; list < LISTS; list++)
        TAILQ_INIT(&found->lists[list]);
    LIST_INSERT_HEAD(&all, found, among_all);
    return found;
}

line *lines_next(const line *after) {
    return after ? LIST_NEXT(after, among_all) : LIST_FIRST(&all);
}

line *lines_next_listed(const line *after) {
    return after ? LIST_NEXT(after, among_listed) : LIST_FIRST(&listed);
}

int line_list_for(const job *self) {
    int list = 0;
    for (moment most = SHORTEST_CLASS; self->run->cost.time > most && list < COST_CLASSES - 1;
         most *= 4)
        list++;
    return self->run->crashes >= SUSPECT_CRASHES ? SUSPECTS : list;
}

void line_join(job *self, int list) {
    line *own = self->run->turn.line;
    job *before = TAILQ_LAST(&own->lists[list], job_list);
    while (before && before->created > self->created)
        before = TAILQ_PREV(before, job_list, run->link);
    if (before)
        TAILQ_INSERT_AFTER(&own->lists[list], before, self, run->link);
    else
        TAILQ_INSERT_HEAD(&own->lists[list], self, run->link);
    if (own->listed++ == 0)
        LIST_INSERT_HEAD(&listed, own, among_listed);
    self->run->turn.list = list;
    self->run->turn.place = IN_LINE;
}

void line_leave(job *self) {
    line *own = self->run->turn.line;
    TAILQ_REMOVE(&own->lists[self->run->turn.list], self, run->link);
    if (--own->listed == 0)
        LIST_REMOVE(own, among_listed);
    self->run->turn.place = NOWHERE;
}

void line_served(line *self) { self->turn = ++turns; }

static moment rank_of(const job *self) { return self->created + PATIENCE * self->run->cost.time; }

static job *first_of(const line *own, job_limits limits) {
    job *best = NULL;
    for (int list = 0; list < COST_CLASSES + limits.takes_suspects; list++) {
        job *first = TAILQ_FIRST(&own->lists[list]);
        if (first && first->run->cost.time <= limits.time &&
            first->run->cost.memory <= limits.memory && (!best || rank_of(first) < rank_of(best)))
            best = first;
    }
    return best;
}

static bool goes_before(const line *a, const line *b) {
    return a->computing != b->computing ? a->computing < b->computing : a->turn < b->turn;
}

job *lines_choose(job_limits limits) {
    job *best = NULL;
    for (const line *each = NULL; (each = lines_next_listed(each));) {
        job *first =
            !best || goes_before(each, best->run->turn.line) ? first_of(each, limits) : NULL;
        best = first ? first : best;
    }
    return best;
}

job *lines_choose_download(size_t max_transfers, size_t max_tickets) {
    job *best = NULL;
    for (const line *each = NULL; (each = lines_next_listed(each));) {
        job *first = each->tickets < max_tickets ? TAILQ_FIRST(&each->lists[NEEDS_TICKET]) : NULL;
        first = first ? first : TAILQ_FIRST(&each->lists[TO_DOWNLOAD]);
        if (first &&
            each->transferring < (best ? best->run->turn.line->transferring : max_transfers))
            best = first;
    }
    return best;
}
