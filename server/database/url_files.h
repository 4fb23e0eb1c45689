/* SQLite leaves copies of what is deleted in its pages and its log. So a text with a token, or with
 * a URL that may hold a password or a signature, is kept in a file of the data folder's `urls`, and
 * its cell is empty. In a cluster, these functions leave everything in the row. */
#ifndef DATABASE_URL_FILES_H
#define DATABASE_URL_FILES_H

#include "base/common.h"

typedef enum url_holder { OF_REQUEST, OF_WEBHOOK } url_holder;

/* Call it before the row is written. It may replace `*cell`, which may be NULL. A job's text never
 * changes. */
bool url_file_write(url_holder holder, const char *job, const char **cell, qd_error *error);
/* The text that a cell stands for, to be freed. */
char *url_file_read(url_holder holder, const char *job, const char *cell, qd_error *error);
/* Call it once the row's change is committed. There need not be a file. */
void url_file_remove(url_holder holder, const char *job);
/* Removes those that a crash has left without a row. Call it once, at start. */
bool url_files_sweep(qd_error *error);

#endif
