/* Balancing, after AWQ (Lin et al., 2023). The weights of a group share a scale, and so all get
 * errors of one size. A column that is made larger than its neighbours gets less error for its
 * size. So each column is multiplied by a factor, and what gives it its inputs is divided: a norm's
 * gain, or a row of the up projection. The model as a whole computes what it did. */
#ifndef QD_PLAN_TEXT_BALANCE_H
#define QD_PLAN_TEXT_BALANCE_H

#include "plan/text/session.h"

typedef struct qd_balance {
    qd_network network; /* the session's, with views of the tensors that are scaled */
    qd_list sites;      /* empty if there is nothing to balance */
} qd_balance;

/* Makes the views, and adds the pass that finds their factors to the plan's cost. With no sites,
 * `network` is left all zero. The balance is to be freed after a failure too. */
bool qd_plan_balance(qd_session *session, qd_balance *balance, qd_error *error);
/* Runs that pass, and sets the factors. */
bool qd_find_balance(qd_session *session, qd_engine *engine, const qd_balance *balance,
                     qd_error *error);
void qd_balance_free(qd_balance *balance);

#endif
