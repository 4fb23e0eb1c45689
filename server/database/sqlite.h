/* What the files of the SQLite driver share. */
#ifndef DATABASE_SQLITE_H
#define DATABASE_SQLITE_H

#include <sqlite3.h>

#include "database/sql.h"

/* sqlite_schema.c: what takes the schema from this version to the next; NULL past the latest. */
const char *sqlite_migration(int64_t from);

/* sqlite_room.c. All but the first need the driver's lock, and no open transaction. */
/* Makes room on a full disk for the files to be opened. */
void room_before_opening(void);
bool room_start(sqlite3 *connection);
/* Makes room on a full disk for a small write. */
void room_before_writing(void);
/* Returns the bytes that the database takes. */
uint64_t room_after_writing(void);
/* Gives some free pages back to the disk, and refills the reserve. Returns whether there are more.
 */
bool room_maintain(void);
/* Leaves nothing of deleted rows in the file or its log, unless it is too large for that. */
void room_rebuild(void);
void room_stop(void);
/* Frees a part of the reserve, for a small file. It needs no lock. False if none is left. */
bool room_give_up_piece(void);

#endif
