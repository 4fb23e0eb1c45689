#include "plan/warning_groups.h"

#include <assert.h>
#include <stdio.h>

struct qd_fallback {
    const qd_scheme *scheme; /* NULL if the tensor got what was asked for */
    uint64_t bytes;
};

/* What is gathered of a group before its detail can be written. */
typedef struct tally {
    const qd_warning *first;
    bool details_differ;
    uint64_t numel;
    const qd_warning *worst; /* of those about high error */
    double worst_sqnr_db;
    size_t ragged;         /* fallbacks whose rows are not a multiple of the block size */
    unsigned block_values; /* that size, or 0 if they had several */
} tally;

bool qd_note_fallback(qd_plan *plan, size_t index, const qd_recipe *asked, qd_error *error) {
    if (!plan->fallbacks &&
        !(plan->fallbacks = qd_allocate(plan->contents.count, sizeof *plan->fallbacks, error)))
        return false;
    const qd_layout *input = &plan->contents.tensors[index].input->layout;
    const qd_scheme *scheme = asked->scheme;
    qd_layout layout;
    qd_error ignored; /* A recipe that could not have been applied has no size to compare with. */
    if (!qd_layout_init(&layout, asked, &input->shape, input->code_dtype, &ignored))
        return true;
    /* People know a block scheme by its size without the padding that these rows would need. */
    uint64_t bytes = scheme->granularity == QD_PER_BLOCK
                         ? layout.numel * layout.block_bits / scheme->block_values / 8
                         : qd_layout_bytes(&layout);
    plan->fallbacks[index] = (struct qd_fallback){.scheme = scheme, .bytes = bytes};
    return true;
}

/* Warnings about tensors are of one kind if they differ only in figures, in names with digits, such
 * as q4_k, and in quoted names. Any other warning must be the same word for word. */
static char *kind_of(const qd_warning *warning, qd_error *error) {
    char *kind =
        qd_format(error, "%s%c%s", warning->code, warning->tensor ? ' ' : ':', warning->detail);
    if (!kind || !warning->tensor)
        return kind;
    char *end = kind;
    for (const char *word = kind; *word;) {
        size_t length = strcspn(word, " ");
        bool varies = *word == '\'' || strcspn(word, "0123456789") < length;
        length += word[length] == ' ';
        if (!varies)
            end = (char *)memmove(end, word, length) + length;
        word += length;
    }
    *end = '\0';
    return kind;
}

static double sqnr_db_of(const qd_task *task) {
    return 10 * log10(task->sums.signal / task->sums.squared_error);
}

static void add_to_group(const qd_plan *plan, const qd_warning *warning, qd_warning_group *group,
                         tally *t) {
    if (group->count < QD_GROUP_TENSORS)
        group->tensors[group->count] = warning->tensor;
    group->count++;
    t->details_differ |= strcmp(warning->detail, t->first->detail) != 0;
    size_t index;
    if (!warning->tensor || !qd_checkpoint_find(plan->contents.checkpoint, warning->tensor, &index))
        return;
    const qd_layout *layout = &plan->contents.tensors[index].layout;
    const qd_task *task = &plan->tasks[index];
    t->numel += layout->numel;
    if (!strcmp(warning->code, QD_HIGH_ERROR) &&
        (!t->worst || sqnr_db_of(task) < t->worst_sqnr_db)) {
        t->worst = warning;
        t->worst_sqnr_db = sqnr_db_of(task);
    }
    const struct qd_fallback *asked = plan->fallbacks ? &plan->fallbacks[index] : NULL;
    if (strcmp(warning->code, QD_SCHEME_FALLBACK) != 0 || !asked || !asked->scheme)
        return;
    group->extra_bytes += (int64_t)qd_layout_bytes(layout) - (int64_t)asked->bytes;
    unsigned block = asked->scheme->block_values;
    if (asked->scheme->granularity == QD_PER_BLOCK && layout->cols % block)
        t->block_values = !t->ragged++ || t->block_values == block ? block : 0;
}

static void print_extra_bytes(FILE *out, int64_t bytes) {
    if (llabs(bytes) >= 1000000)
        fprintf(out, " (%+.1f MB)", (double)bytes / 1e6);
    else if (bytes)
        fprintf(out, " (%+" PRId64 " bytes)", bytes);
}

/* The commonest warning of all. Each tensor's own has its row length and its two types. */
static void print_ragged(FILE *out, const qd_warning_group *group, const tally *t) {
    fprintf(out, "they use %s type", group->extra_bytes > 0 ? "a larger" : "another");
    print_extra_bytes(out, group->extra_bytes);
    fputs(", because their rows are not a multiple of ", out);
    if (t->block_values)
        fprintf(out, "%u", t->block_values);
    else
        fputs("the block size", out);
}

/* One warning speaks for the group: the worst if they can be ranked, and else the first. */
static void print_example(FILE *out, const qd_warning_group *group, const tally *t,
                          uint64_t numel) {
    const qd_warning *example = t->worst ? t->worst : t->first;
    if (t->details_differ)
        fprintf(out, "%s '%.200s', ", t->worst ? "at worst, in" : "in", example->tensor);
    fputs(example->detail, out);
    if (group->extra_bytes)
        print_extra_bytes(out, group->extra_bytes);
    else if (group->count > 1 && t->numel)
        fprintf(out, " (%.3g%% of all weights)", 100 * (double)t->numel / (double)numel);
}

static bool describe(qd_warning_group *group, const tally *t, uint64_t numel, qd_error *error) {
    char *text = NULL;
    size_t bytes;
    FILE *out = open_memstream(&text, &bytes);
    if (!out)
        return qd_fail_memory(error);
    if (group->count > 1 && t->ragged == group->count)
        print_ragged(out, group, t);
    else
        print_example(out, group, t, numel);
    bool ok = !fclose(out) && text;
    group->detail = text;
    return ok || qd_fail_memory(error);
}

/* `places` maps each kind to its place in the groups and in the tallies. */
static bool gather(qd_plan *plan, const qd_warning *warning, json_t *places, qd_list *tallies,
                   qd_error *error) {
    char *kind = kind_of(warning, error);
    if (!kind)
        return false;
    qd_list *groups = &plan->warning_groups;
    const json_t *known = json_object_get(places, kind);
    size_t place = known ? (size_t)json_integer_value(known) : groups->count;
    bool ok =
        known || ((!json_object_set_new_nocheck(places, kind, json_integer((json_int_t)place)) ||
                   qd_fail_memory(error)) &&
                  qd_list_extend(groups, 1, sizeof(qd_warning_group), error) &&
                  qd_list_extend(tallies, 1, sizeof(tally), error));
    free(kind);
    if (!ok)
        return false;
    assert(groups->items && tallies->items);
    qd_warning_group *group = (qd_warning_group *)groups->items + place;
    tally *t = (tally *)tallies->items + place;
    if (!known) {
        group->code = warning->code;
        t->first = warning;
    }
    add_to_group(plan, warning, group, t);
    return true;
}

bool qd_group_warnings(qd_plan *plan, qd_error *error) {
    qd_warning_groups_free(&plan->warning_groups);
    qd_list tallies = {0};
    json_t *places = json_object();
    bool ok = true;
    for (size_t i = 0; ok && i < plan->warnings.count; i++)
        ok = gather(plan, (const qd_warning *)plan->warnings.items + i, places, &tallies, error);
    uint64_t numel = 0;
    for (size_t i = 0; i < plan->contents.count; i++)
        numel += plan->contents.tensors[i].layout.numel;
    for (size_t i = 0; ok && i < tallies.count; i++)
        ok = describe((qd_warning_group *)plan->warning_groups.items + i,
                      (const tally *)tallies.items + i, numel, error);
    free(tallies.items);
    json_decref(places);
    if (!ok)
        qd_warning_groups_free(&plan->warning_groups);
    return ok;
}

void qd_warning_groups_free(qd_list *groups) {
    for (size_t i = 0; i < groups->count; i++)
        free((char *)((qd_warning_group *)groups->items)[i].detail);
    free(groups->items);
    *groups = (qd_list){0};
}
