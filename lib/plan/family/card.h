/* What a family says of itself: a model card as the Hub shows it, and a chart of loss against size.
 */
#ifndef QD_PLAN_FAMILY_CARD_H
#define QD_PLAN_FAMILY_CARD_H

#include <stdio.h>

#include "plan/plan.h"

#define QD_FAMILY_CARD "README.md"
#define QD_FAMILY_CHART "loss.svg"

/* For a family whose members are named and placed. Until they are judged, their losses are 0. */
typedef void qd_page(FILE *out, const qd_plan *family);
qd_page qd_print_card, qd_print_chart;

/* Whether its members are judged. */
bool qd_has_losses(const qd_plan *family);

/* The model's name as its files have it, which needs no escaping anywhere. */
typedef struct qd_title {
    char text[QD_RESULT_NAME_BYTES];
} qd_title;
qd_title qd_family_title(const qd_plan *family);

/* The members, the largest first. */
void qd_sort_members(const qd_plan *family, const qd_member_info *sorted[QD_MAX_MEMBERS]);

#endif
