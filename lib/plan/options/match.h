/* Finding the rule for a tensor without trying every glob on every name. */
#ifndef QD_PLAN_OPTIONS_MATCH_H
#define QD_PLAN_OPTIONS_MATCH_H

#include "plan/options/policy.h"

/* All zero is an index that may be freed. */
typedef struct qd_rule_index {
    qd_list *policy;
    struct qd_glob_key *keys; /* one for each rule with a glob, sorted by text and then by rule */
    size_t key_count;
    uint64_t tensors_seen, tries;
} qd_rule_index;

/* The policy must outlive the index, which sets each rule's `matched`. */
bool qd_rule_index_init(qd_rule_index *index, qd_list *policy, qd_error *error);
void qd_rule_index_free(qd_rule_index *index);

/* Gives the first rule that matches, or NULL if the tensor is to be kept. `lone` says that the
 * input has no other tensor. Fails once the globs have needed too many tries. */
bool qd_find_rule(qd_rule_index *index, const qd_tensor *tensor, bool lone, const qd_rule **found,
                  qd_error *error);

#endif
