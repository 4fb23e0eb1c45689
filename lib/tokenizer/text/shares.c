#include "tokenizer/text/shares.h"

typedef struct share {
    const qd_file *file;
    qd_list ids;         /* from the file's start */
    size_t asked, given; /* of the reader, and of `ids` to the result */
    bool is_last;
} share;

static int order_of(uint64_t a, uint64_t b) { return (a > b) - (a < b); }

/* Uploads may have one name, so the size and then the first bytes settle a tie. A read that fails
 * here fails again when the file's turn comes. */
static int by_name(const void *first, const void *second) {
    const qd_file *a = ((const share *)first)->file, *b = ((const share *)second)->file;
    int order = strcmp(a->name ? a->name : "", b->name ? b->name : "");
    if (order || (order = order_of(a->source.size, b->source.size)) || !a->source.size)
        return order;
    char heads[2][4096] = {0};
    size_t bytes = QD_MIN(a->source.size, sizeof *heads);
    qd_error ignored;
    return qd_source_read(&a->source, 0, heads[0], bytes, &ignored) &&
                   qd_source_read(&b->source, 0, heads[1], bytes, &ignored)
               ? memcmp(heads[0], heads[1], bytes)
               : 0;
}

/* A file that must give more than it was asked for is read again, for twice as many. */
static bool take_turn(const qd_dealer *d, share *s, size_t *total, qd_error *error) {
    size_t wanted = s->given + QD_MIN(d->step, d->limit - *total);
    if (wanted > s->ids.count && s->ids.count >= s->asked) {
        s->asked = QD_MIN(QD_MAX(2 * wanted, d->limit / d->count), d->limit);
        s->ids.count = 0;
        if (!d->read(d->context, s->file, s->asked, !s->is_last, &s->ids, error))
            return false;
    }
    wanted = QD_MIN(wanted, s->ids.count);
    *total += wanted - s->given;
    s->given = wanted;
    return true;
}

/* If there are more files than turns, the stride spreads the turns over them. */
static bool deal(const qd_dealer *d, share *shares, qd_error *error) {
    size_t stride = qd_ceil_div(d->count, qd_ceil_div(d->limit, d->step)), total = 0, before;
    do {
        before = total;
        for (size_t first = 0; first < stride; first++)
            for (size_t i = first; i < d->count && total < d->limit; i += stride)
                if (!take_turn(d, &shares[i], &total, error))
                    return false;
    } while (total > before);
    return true;
}

bool qd_deal_shares(qd_dealer d, qd_list *ids, qd_error *error) {
    if (d.count == 1)
        return d.read(d.context, d.files, d.limit, false, ids, error);
    share *shares = qd_allocate(d.count, sizeof *shares, error);
    if (!shares)
        return false;
    for (size_t i = 0; i < d.count; i++)
        shares[i].file = &d.files[i];
    qsort(shares, d.count, sizeof *shares, by_name);
    shares[d.count - 1].is_last = true;
    bool ok = deal(&d, shares, error);
    for (share *s = shares; s < shares + d.count; s++) {
        if (ok && s->given) {
            uint32_t *room = qd_list_extend(ids, s->given, sizeof *room, error);
            ok = room && memcpy(room, s->ids.items, s->given * sizeof *room);
        }
        free(s->ids.items);
    }
    free(shares);
    return ok;
}
