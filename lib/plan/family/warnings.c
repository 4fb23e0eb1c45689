#include "plan/family/warnings.h"

#include "core/warnings.h"
#include "plan/warning_groups.h"

/* A warning that is about no tensor is a group of its own, with its words. */
static bool is_in_all(const qd_plan *family, const char *code, const char *detail) {
    for (size_t i = 0; i < family->members.count; i++) {
        const qd_warning_group *group;
        size_t at = 0;
        while ((group = qd_plan_warning_group(qd_member_at(family, i), at++)) &&
               (strcmp(group->code, code) != 0 || strcmp(group->detail, detail) != 0))
            continue;
        if (!group)
            return false;
    }
    return true;
}

static bool gather(qd_plan *family, size_t index, qd_error *error) {
    const qd_member_info *member = qd_plan_member(family, index);
    const char *whose = family->options->operation == QD_EVALUATE ? member->name : member->scheme;
    const qd_warning *w;
    for (size_t i = 0; (w = qd_plan_warning(member->plan, i)); i++) {
        bool is_common = !w->tensor && is_in_all(family, w->code, w->detail);
        if (!(is_common && index) &&
            !qd_warn(&family->warnings, w->code, w->tensor, error, "%s%s%s", is_common ? "" : whose,
                     is_common ? "" : ": ", w->detail))
            return false;
    }
    const qd_warning_group *group;
    for (size_t i = 0; (group = qd_plan_warning_group(member->plan, i)); i++) {
        bool is_common = is_in_all(family, group->code, group->detail);
        if (is_common && index)
            continue;
        qd_warning_group *added = qd_list_extend(&family->warning_groups, 1, sizeof *added, error);
        if (!added)
            return false;
        *added = *group;
        if (!(added->detail = qd_format(error, "%s%s%s", is_common ? "" : whose,
                                        is_common ? "" : ": ", group->detail)))
            return false;
    }
    return true;
}

bool qd_gather_warnings(qd_plan *family, qd_error *error) {
    qd_warnings_free(&family->warnings);
    qd_warning_groups_free(&family->warning_groups);
    bool ok = true;
    for (size_t i = 0; ok && i < family->members.count; i++)
        ok = gather(family, i, error);
    return ok;
}
