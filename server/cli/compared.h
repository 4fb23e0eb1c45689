/* The models that `evaluate` compares with the original, of which there may be several. */
#ifndef CLI_COMPARED_H
#define CLI_COMPARED_H

#include "blobs/files.h"

/* Replaces each folder of several models by those, and drops a family's card and chart. */
bool compared_expand(text_list *paths, qd_error *error);
/* Keeps the files of one path apart from the others', by a folder's name before theirs. */
bool compared_label(const text_list *paths, const char *path, file_set *files, qd_error *error);

#endif
