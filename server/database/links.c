#include "database/links.h"
#include "database/sql.h"

/* They are made even on a full disk, so that results can be saved before they are deleted. */
enum { MAX_LINKS = 1024 };

bool link_add(const char *ticket, const result_link *link, moment life, qd_error *error) {
    char hash[ID_LENGTH + 1];
    return id_of_text(hash, ticket, error) &&
           sql_run(&(query){"DELETE FROM links WHERE owner = $2 AND expires <= (SELECT expires"
                            " FROM links WHERE owner = $2 ORDER BY expires DESC LIMIT 1 OFFSET $1)",
                            .values = {SQL_NUMBER(MAX_LINKS - 1), SQL_TEXT(link->owner)}},
                   error) &&
           sql_run(&(query){"INSERT INTO links VALUES ($1, clock() + $2, $3, $4, $5)",
                            .values = {SQL_TEXT(hash), SQL_NUMBER(life), SQL_TEXT(link->job),
                                       SQL_TEXT(link->owner), SQL_NUMBER(link->key_line)}},
                   error);
}

static bool take_link(const sql_value *row, void *context, qd_error *error) {
    (void)error;
    result_link *found = context;
    snprintf(found->job, sizeof found->job, "%s", row[0].text);
    snprintf(found->owner, sizeof found->owner, "%s", row[1].text);
    found->key_line = (int)row[2].number;
    return true;
}

bool link_find(const char *ticket, result_link *found, qd_error *error) {
    char hash[ID_LENGTH + 1];
    *found->job = '\0';
    return id_of_text(hash, ticket, error) &&
           sql_run(&(query){"SELECT job, owner, key_line FROM links WHERE ticket = $1"
                            " AND expires >= clock()",
                            {SQL_TEXT(hash)},
                            take_link,
                            .context = found},
                   error) &&
           (*found->job ||
            qd_fail(error, NOT_FOUND,
                    "the link is unknown or has expired; POST /jobs/{id}/link makes another"));
}
