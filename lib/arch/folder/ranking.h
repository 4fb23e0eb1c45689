/* A language model that ranks documents has the tensors and the class of one that writes text. Only
 * its card or its name tells. */
#ifndef QD_ARCH_FOLDER_RANKING_H
#define QD_ARCH_FOLDER_RANKING_H

#include "formats/checkpoint.h"

/* `card` may be NULL. */
bool qd_is_reranker(const json_t *config, const json_t *card);
/* For a folder that is about to lose its card: notes in a copy of its config what that said. */
bool qd_mark_reranker(qd_checkpoint *folder, qd_error *error);
bool qd_is_marked_reranker(const json_t *config);

#endif
