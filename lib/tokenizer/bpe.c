#include "tokenizer/bpe.h"

#include <assert.h>

#define NONE UINT32_MAX

/* The lowest rank is joined first, and among equals the leftmost pair. */
typedef struct rule {
    uint32_t left, right, joined;
    float rank;
} rule;

/* The places of an id's neighbours. One that was joined to its left has the id NONE. */
typedef struct link {
    uint32_t previous, next;
} link;

typedef struct candidate {
    float rank;
    uint32_t at;
} candidate;

/* ---- The rules ---- */

static bool add_rule(qd_bpe *bpe, qd_merge merge, float rank, qd_error *error) {
    if (merge.left < 0 || merge.right < 0 || merge.joined < 0)
        return true;
    rule *r = qd_list_extend(&bpe->rules, 1, sizeof *r, error);
    if (r)
        *r = (rule){(uint32_t)merge.left, (uint32_t)merge.right, (uint32_t)merge.joined, rank};
    return r != NULL;
}

/* SentencePiece joins any two pieces whose sum is a piece. */
static bool add_splits(qd_bpe *bpe, const qd_vocabulary *v, size_t id, qd_error *error) {
    for (size_t cut = 1, length = qd_mergeable_bytes(v, id); cut < length; cut++)
        if (!add_rule(bpe, qd_merge_at(v, id, cut), -v->tokens[id].score, error))
            return false;
    return true;
}

/* Of a merge that is listed twice, transformers keeps the later rank, so that one comes first. */
static int by_pair(const void *first, const void *second) {
    const rule *a = first, *b = second;
    return a->left != b->left     ? (a->left > b->left) - (a->left < b->left)
           : a->right != b->right ? (a->right > b->right) - (a->right < b->right)
                                  : (a->rank < b->rank) - (a->rank > b->rank);
}

bool qd_bpe_init(qd_bpe *bpe, const qd_vocabulary *v, qd_error *error) {
    *bpe = (qd_bpe){.first = qd_allocate(v->count + 1, sizeof(size_t), error)};
    bool ok = bpe->first != NULL;
    for (size_t rank = 0, at = 0; ok && rank < v->merge_count; rank++)
        ok = add_rule(bpe, qd_merge_next(v, &at), (float)rank, error);
    for (size_t id = 0; ok && !v->merge_count && id < v->count; id++)
        ok = add_splits(bpe, v, id, error);
    if (!ok || !bpe->rules.count)
        return ok;
    rule *rules = bpe->rules.items;
    qsort(rules, bpe->rules.count, sizeof *rules, by_pair);
    for (size_t i = 0; i < bpe->rules.count; i++)
        bpe->first[rules[i].left + 1]++;
    for (size_t id = 0; id < v->count; id++)
        bpe->first[id + 1] += bpe->first[id];
    return true;
}

void qd_bpe_free(qd_bpe *bpe) {
    free(bpe->rules.items);
    free(bpe->first);
    free(bpe->links.items);
    free(bpe->heap.items);
}

static const rule *find_rule(const qd_bpe *bpe, uint32_t left, uint32_t right) {
    const rule *rules = bpe->rules.items;
    size_t low = bpe->first[left], end = bpe->first[left + 1];
    for (size_t high = end; low < high;) {
        size_t middle = (low + high) / 2;
        if (rules[middle].right < right)
            low = middle + 1;
        else
            high = middle;
    }
    return low < end && rules[low].right == right ? &rules[low] : NULL;
}

static int by_rank(const void *first, const void *second) {
    const rule *a = first, *b = second;
    return a->rank != b->rank ? (a->rank > b->rank) - (a->rank < b->rank) : by_pair(a, b);
}

bool qd_merges_from_scores(qd_vocabulary *v, qd_error *error) {
    qd_bpe bpe = {0};
    bool ok = true;
    for (size_t id = 0; ok && id < v->count; id++)
        ok = add_splits(&bpe, v, id, error);
    const rule *rules = bpe.rules.items;
    if (ok && rules)
        qsort(bpe.rules.items, bpe.rules.count, sizeof *rules, by_rank);
    for (size_t i = 0; ok && rules && i < bpe.rules.count; i++) {
        char *merge = qd_format(error, "%s %s", qd_token_text(v, rules[i].left),
                                qd_token_text(v, rules[i].right));
        ok = merge && qd_merge_add(v, merge, strlen(merge), error);
        free(merge);
    }
    qd_bpe_free(&bpe);
    return ok;
}

/* ---- A binary heap of the pairs that could be joined ---- */

static bool precedes(candidate a, candidate b) {
    return a.rank < b.rank || (a.rank == b.rank && a.at < b.at);
}

static bool push(qd_list *heap, candidate added, qd_error *error) {
    if (!qd_list_extend(heap, 1, sizeof added, error))
        return false;
    candidate *items = heap->items;
    size_t at = heap->count - 1;
    for (; at > 0 && precedes(added, items[(at - 1) / 2]); at = (at - 1) / 2)
        items[at] = items[(at - 1) / 2];
    items[at] = added;
    return true;
}

static candidate pop(qd_list *heap) {
    candidate *items = heap->items, best = items[0], last = items[--heap->count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < heap->count; at = child) {
        child += child + 1 < heap->count && precedes(items[child + 1], items[child]);
        if (!precedes(items[child], last))
            break;
        items[at] = items[child];
    }
    items[at] = last;
    return best;
}

/* ---- Joining ---- */

/* The rule for the id at `at` and the next, or NULL. */
static const rule *rule_at(const qd_bpe *bpe, const uint32_t *row, uint32_t at) {
    const link *links = bpe->links.items;
    return at == NONE || row[at] == NONE || links[at].next == NONE
               ? NULL
               : find_rule(bpe, row[at], row[links[at].next]);
}

static bool offer(qd_bpe *bpe, const uint32_t *row, uint32_t at, qd_error *error) {
    const rule *r = rule_at(bpe, row, at);
    return !r || push(&bpe->heap, (candidate){.rank = r->rank, .at = at}, error);
}

bool qd_bpe_join(qd_bpe *bpe, qd_list *ids, size_t start, qd_error *error) {
    assert(start <= ids->count && ids->count - start < NONE);
    uint32_t count = (uint32_t)(ids->count - start);
    if (count < 2)
        return true;
    uint32_t *row = (uint32_t *)ids->items + start;
    bpe->links.count = bpe->heap.count = 0;
    link *links = qd_list_extend(&bpe->links, count, sizeof *links, error);
    bool ok = links != NULL;
    for (uint32_t at = 0; ok && at < count; at++) {
        links[at] = (link){.previous = at ? at - 1 : NONE, .next = at + 1 < count ? at + 1 : NONE};
        ok = offer(bpe, row, at, error);
    }
    while (ok && bpe->heap.count > 0) {
        candidate best = pop(&bpe->heap);
        const rule *r = rule_at(bpe, row, best.at);
        if (!r || r->rank != best.rank) /* one of the two has since been joined to another */
            continue;
        link *left = &links[best.at];
        row[best.at] = r->joined;
        row[left->next] = NONE;
        left->next = links[left->next].next;
        if (left->next != NONE)
            links[left->next].previous = best.at;
        ok = offer(bpe, row, left->previous, error) && offer(bpe, row, best.at, error);
    }
    ids->count = start;
    for (uint32_t at = 0; at < count; at++)
        if (row[at] != NONE)
            row[ids->count++ - start] = row[at];
    return ok;
}
