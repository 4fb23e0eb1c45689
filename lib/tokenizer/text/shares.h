/* Dealing a number of tokens out among several files. */
#ifndef QD_TOKENIZER_TEXT_SHARES_H
#define QD_TOKENIZER_TEXT_SHARES_H

#include "core/base.h"

/* Fills an empty list with a file's first `limit` uint32_t ids, or with all if it has fewer.
 * `is_followed` says that another file may come after it. */
typedef bool (*qd_file_reader)(void *context, const qd_file *file, size_t limit, bool is_followed,
                               qd_list *ids, qd_error *error);

typedef struct qd_dealer {
    const qd_file *files;
    size_t count;
    size_t limit, step; /* the files take turns to give `step` ids, until there are `limit` */
    qd_file_reader read;
    void *context;
} qd_dealer;

/* Adds each file's share to a list. The order of `files` does not change the result. */
bool qd_deal_shares(qd_dealer dealer, qd_list *ids, qd_error *error);

#endif
