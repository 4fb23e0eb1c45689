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
    const qd_task *noisiest;
    json_t *changes; /* "q4_k to q5_0" -> the count of tensors */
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

static bool count_change(tally *t, const qd_scheme *from, const qd_scheme *to, qd_error *error) {
    char change[64];
    if (from == to)
        return true;
    if (to == qd_keep)
        snprintf(change, sizeof change, "kept in place of %s", from->name);
    else
        snprintf(change, sizeof change, "%s in place of %s", to->name, from->name);
    t->changes = t->changes ? t->changes : json_object();
    json_int_t count = json_integer_value(json_object_get(t->changes, change));
    return !json_object_set_new(t->changes, change, json_integer(count + 1)) ||
           qd_fail_memory(error);
}

static double sqnr_db_of(const qd_task *task) {
    return 10 * log10(task->sums.signal / task->sums.squared_error);
}

static bool add_to_group(const qd_plan *plan, const qd_warning *warning, qd_warning_group *group,
                         tally *t, qd_error *error) {
    if (group->count < QD_GROUP_TENSORS)
        group->tensors[group->count] = warning->tensor;
    group->count++;
    t->details_differ |= strcmp(warning->detail, t->first->detail) != 0;
    size_t index;
    if (!warning->tensor || !qd_checkpoint_find(plan->contents.checkpoint, warning->tensor, &index))
        return true;
    const qd_layout *layout = &plan->contents.tensors[index].layout;
    const qd_task *task = &plan->tasks[index];
    t->numel += layout->numel;
    if (!strcmp(warning->code, QD_HIGH_ERROR) &&
        (!t->noisiest || sqnr_db_of(task) < sqnr_db_of(t->noisiest)))
        t->noisiest = task;
    const struct qd_fallback *asked = plan->fallbacks ? &plan->fallbacks[index] : NULL;
    if (strcmp(warning->code, QD_SCHEME_FALLBACK) != 0 || !asked || !asked->scheme)
        return true;
    group->extra_bytes += (int64_t)qd_layout_bytes(layout) - (int64_t)asked->bytes;
    return count_change(t, asked->scheme, layout->recipe.scheme, error);
}

static void print_cost(FILE *out, const qd_warning_group *group, const tally *t, uint64_t numel) {
    const char *change, *joint = ". In all: ";
    json_t *count;
    if (group->count > 1 && t->details_differ) {
        json_object_foreach (t->changes, change, count) {
            fprintf(out, "%s%lld %s", joint, json_integer_value(count), change);
            joint = ", ";
        }
    }
    double bytes = fabs((double)group->extra_bytes);
    if (group->extra_bytes) {
        fprintf(out, ". That %s ", group->extra_bytes > 0 ? "adds" : "saves");
        if (bytes < 1e6)
            fprintf(out, "%.0f bytes", bytes);
        else
            fprintf(out, "%.1f MB", bytes / 1e6);
        fprintf(out, ", or %.2f bits per weight of the whole result", 8 * bytes / (double)numel);
    } else if (group->count > 1 && t->numel) {
        fprintf(out, ". These tensors hold %.3g%% of all values",
                100 * (double)t->numel / (double)numel);
    }
    if (group->count > 1 && t->noisiest)
        fprintf(out, ". The worst is '%.200s', at %.1f dB", t->noisiest->target->input->name,
                sqnr_db_of(t->noisiest));
}

static bool describe(qd_warning_group *group, const tally *t, uint64_t numel, qd_error *error) {
    char *text = NULL;
    size_t bytes;
    FILE *out = open_memstream(&text, &bytes);
    if (!out)
        return qd_fail_memory(error);
    fprintf(out, "%s%s", t->details_differ ? "in the first, " : "", t->first->detail);
    print_cost(out, group, t, numel);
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
    return add_to_group(plan, warning, group, t, error);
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
    for (size_t i = 0; i < tallies.count; i++) {
        tally *t = (tally *)tallies.items + i;
        ok = ok && describe((qd_warning_group *)plan->warning_groups.items + i, t, numel, error);
        json_decref(t->changes);
    }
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

const qd_warning_group *qd_plan_warning_group(const qd_plan *plan, size_t index) {
    const qd_list *groups = &plan->warning_groups;
    return index < groups->count ? (const qd_warning_group *)groups->items + index : NULL;
}
