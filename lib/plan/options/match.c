/* A name can match a glob only if it contains each piece of plain text in the glob. So every glob
 * is filed under the piece that it shares with the fewest others, its key, and is tried only on the
 * names that contain this key. */
#include "plan/options/match.h"

#include <fnmatch.h>

enum {
    MAX_KEY_BYTES = 64,
    /* Globs that no key tells apart may take this many tries, and some more for each tensor. */
    MAX_TRIES = 20 * 1000 * 1000,
    TRIES_PER_TENSOR = 100,
};

typedef struct qd_glob_key {
    char text[MAX_KEY_BYTES + 1];
    qd_rule *rule;
    /* These are kept in the first of the keys that have the same text. */
    size_t count, unmatched;
    uint64_t last_tensor;
} key;

/* ---- Filing ---- */

/* Copies the next piece of plain text, and returns the rest of the glob, or NULL at its end. All
 * between the first [ and the last ] is passed over, which spares parsing the sets. */
static const char *next_piece(const char *glob, char piece[MAX_KEY_BYTES + 1]) {
    while (*glob && strchr("*?[\\", *glob)) {
        const char *last = *glob == '[' ? strrchr(glob, ']') : NULL;
        if (*glob == '[' && !last)
            return NULL;
        glob = last ? last + 1 : glob + 1 + (*glob == '\\' && glob[1]);
    }
    size_t length = 0;
    while (length < MAX_KEY_BYTES && *glob && !strchr("*?[\\", *glob))
        piece[length++] = *glob++;
    piece[length] = '\0';
    return length ? glob : NULL;
}

static bool count_pieces(const char *glob, json_t *counts, qd_error *error) {
    char piece[MAX_KEY_BYTES + 1];
    while ((glob = next_piece(glob, piece))) {
        json_int_t count = json_integer_value(json_object_get(counts, piece));
        if (json_object_set_new_nocheck(counts, piece, json_integer(count + 1)))
            return qd_fail_memory(error);
    }
    return true;
}

/* A glob without plain text keeps the empty key, which every name contains. */
static void choose_text(key *chosen, const json_t *counts) {
    char piece[MAX_KEY_BYTES + 1];
    json_int_t fewest = 0;
    for (const char *glob = chosen->rule->match; (glob = next_piece(glob, piece));) {
        json_int_t count = json_integer_value(json_object_get(counts, piece));
        if (!fewest || count < fewest ||
            (count == fewest && strlen(piece) > strlen(chosen->text))) {
            fewest = count;
            memcpy(chosen->text, piece, strlen(piece) + 1);
        }
    }
}

static int by_text_then_rule(const void *left, const void *right) {
    const key *a = left, *b = right;
    int order = strcmp(a->text, b->text);
    return order ? order : (a->rule > b->rule) - (a->rule < b->rule);
}

bool qd_rule_index_init(qd_rule_index *index, qd_list *policy, qd_error *error) {
    size_t count = policy->count - 1; /* The last rule is the request's own, and has no glob. */
    key *keys = qd_allocate(policy->count, sizeof *keys, error);
    *index = (qd_rule_index){.policy = policy, .keys = keys, .key_count = count};
    json_t *counts = json_object();
    bool ok = keys != NULL;
    for (size_t i = 0; ok && i < count; i++) {
        keys[i].rule = (qd_rule *)policy->items + i;
        ok = count_pieces(keys[i].rule->match, counts, error);
    }
    for (size_t i = 0; ok && i < count; i++)
        choose_text(&keys[i], counts);
    json_decref(counts);
    if (!ok)
        return false;
    qsort(keys, count, sizeof *keys, by_text_then_rule);
    for (size_t i = 0, first = 0; i < count; i++) {
        first = strcmp(keys[i].text, keys[first].text) ? i : first;
        keys[first].unmatched = ++keys[first].count;
    }
    return true;
}

void qd_rule_index_free(qd_rule_index *index) { free(index->keys); }

/* ---- Matching ---- */

typedef struct search {
    qd_rule_index *index;
    const qd_tensor *tensor;
    bool lone;
    const qd_rule *first; /* the earliest rule that has matched so far */
} search;

static bool takes(const qd_rule *rule, const search *s) {
    const qd_layout *layout = &s->tensor->layout;
    return s->lone || rule->recipe.scheme == qd_keep ||
           (qd_dtypes[layout->dtype].kind == QD_FLOAT && layout->shape.rank >= rule->min_dims &&
            layout->numel > 0);
}

/* Tries the globs that share a key. One that an earlier rule shadows is still tried until it has
 * matched something, so that it is not reported as unmatched. */
static void try_globs(search *s, key *same) {
    if (same->last_tensor == s->index->tensors_seen)
        return;
    same->last_tensor = s->index->tensors_seen;
    for (size_t i = 0; i < same->count && (same[i].rule < s->first || same->unmatched); i++) {
        qd_rule *rule = same[i].rule;
        s->index->tries++;
        if ((rule > s->first && rule->matched) || fnmatch(rule->match, s->tensor->name, 0) != 0)
            continue;
        s->first = QD_MIN(s->first, rule);
        if (!rule->matched && takes(rule, s)) {
            rule->matched = true;
            same->unmatched--;
        }
    }
}

/* The keys from `low` to `high` agree before `depth`. Finds the first with at least `byte` there.
 */
static key *lower_bound(key *low, key *high, size_t depth, int byte) {
    while (low < high) {
        key *middle = low + (high - low) / 2;
        if ((unsigned char)middle->text[depth] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Narrows the sorted keys byte by byte, to meet each key that `text` begins with. */
static void try_prefixes(search *s, const char *text) {
    key *low = s->index->keys, *high = low + s->index->key_count;
    for (size_t depth = 0; low < high; depth++) {
        if (!low->text[depth])
            try_globs(s, low);
        int byte = (unsigned char)text[depth];
        if (!byte)
            return;
        low = lower_bound(low, high, depth, byte);
        high = lower_bound(low, high, depth, byte + 1);
    }
}

bool qd_find_rule(qd_rule_index *index, const qd_tensor *tensor, bool lone, const qd_rule **found,
                  qd_error *error) {
    search s = {
        .index = index, .tensor = tensor, .lone = lone, .first = qd_policy_default(index->policy)};
    index->tensors_seen++;
    const char *rest = tensor->name;
    do
        try_prefixes(&s, rest);
    while (*rest++);
    *found = s.first->recipe.scheme != qd_keep && takes(s.first, &s) ? s.first : NULL;
    return index->tries <= MAX_TRIES + TRIES_PER_TENSOR * index->tensors_seen ||
           qd_fail(
               error, QD_TOO_LARGE,
               "the globs in `rules` and `exclude` need over %d tries against the tensors' names; "
               "use fewer globs, or give each some plain text that the others lack",
               MAX_TRIES);
}
