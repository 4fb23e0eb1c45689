#ifndef QD_FORMATS_FOLDER_ROOT_H
#define QD_FORMATS_FOLDER_ROOT_H

#include "formats/folder/folder.h"

/* Finds the model's folder among the members of an archive (qd_file), whatever path leads to it.
 * Keeps the members inside it, under their names from there, and warns of the others. */
bool qd_enter_root(qd_checkpoint *checkpoint, qd_list *members, qd_error *error);

#endif
