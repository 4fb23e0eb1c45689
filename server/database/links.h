/* Tickets that each stand for one key's right to one result. Only their hashes are stored. */
#ifndef DATABASE_LINKS_H
#define DATABASE_LINKS_H

#include "base/common.h"

typedef struct result_link {
    char job[ID_LENGTH + 1], owner[ID_LENGTH + 1];
    int key_line;
} result_link;

/* Past 1,024 of one owner's, that owner's oldest ends early. */
bool link_add(const char *ticket, const result_link *link, moment life, qd_error *error);
/* Fails with NOT_FOUND if there is none, or it has expired. */
bool link_find(const char *ticket, result_link *found, qd_error *error);

#endif
