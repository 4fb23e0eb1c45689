/* Byte-pair encoding: in a row of ids, the best pair of neighbours is joined until none is left. */
#ifndef QD_TOKENIZER_BPE_H
#define QD_TOKENIZER_BPE_H

#include "tokenizer/vocabulary.h"

typedef struct qd_bpe {
    qd_list rules;
    size_t *first;       /* the rules for the left id i are first[i] to first[i + 1] */
    qd_list links, heap; /* room to work in */
} qd_bpe;

/* By the vocabulary's merges, or by its scores if it has no merges. The caller frees it even if
 * this fails. */
bool qd_bpe_init(qd_bpe *bpe, const qd_vocabulary *v, qd_error *error);
void qd_bpe_free(qd_bpe *bpe);

/* Gives a sorted vocabulary without merges those that its scores imply, as transformers does. */
bool qd_merges_from_scores(qd_vocabulary *v, qd_error *error);

/* Joins the uint32_t ids from `start` to the end of the list, in place, in time n log n. */
bool qd_bpe_join(qd_bpe *bpe, qd_list *ids, size_t start, qd_error *error);

#endif
