/* The one SQLite connection, for the files that hold each table's queries. */
#ifndef STORE_SQLITE_H
#define STORE_SQLITE_H

#include <sqlite3.h>

#include "store/database.h"

typedef struct sql_value {
    const char *text;
    const void *blob;
    int64_t number; /* or the size of `blob` */
    bool is_number;
} sql_value;

#define SQL_TEXT(value) ((sql_value){.text = (value)})
#define SQL_NUMBER(value) ((sql_value){.number = (value), .is_number = true})
#define SQL_BLOB(data, bytes) ((sql_value){.blob = (data), .number = (int64_t)(bytes)})

typedef struct query {
    const char *sql; /* a constant: its address finds the prepared statement */
    sql_value values[12];
    /* Optional. False, with an error, stops the query. */
    bool (*on_row)(sqlite3_stmt *row, void *context, qd_error *error);
    void *context;
    durability promise;
} query;

bool sql_run(const query *q, qd_error *error);

/* Runs `work`, which calls sql_run, as one durable transaction with the connection to itself. */
bool sql_transaction(bool (*work)(void *context, qd_error *error), void *context, qd_error *error);

static inline const char *sql_text(sqlite3_stmt *row, int column) {
    return (const char *)sqlite3_column_text(row, column);
}

#endif
