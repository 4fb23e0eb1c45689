/* The database's list of the objects that we have put in the bucket, each with a time to ask
 * whether it is still wanted. Sweeping goes by this and not by a listing, so it never removes what
 * is someone else's. */
#ifndef DATABASE_LEDGER_H
#define DATABASE_LEDGER_H

#include "base/common.h"

/* Longer than it takes from an object's first byte to the row that wants it. */
#define LEDGER_GRACE (86400 * SECOND)

/* Durable: an object whose note a crash took would stay for ever. */
bool ledger_note(const char *name, moment delay, qd_error *error);
bool ledger_forget(const char *name, qd_error *error);
/* Adds some of those that are due to `names`, and makes them due again after LEDGER_GRACE. */
bool ledger_take_due(text_list *names, qd_error *error);

#endif
