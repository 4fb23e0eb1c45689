/* The files of a folder, each with what is to become of it. */
#ifndef QD_FORMATS_FOLDER_LISTING_H
#define QD_FORMATS_FOLDER_LISTING_H

#include "formats/folder/folder.h"

typedef enum qd_file_use {
    QD_LEAVE_OUT,
    QD_READ_TENSORS,
    QD_READ_DATA /* an ONNX model's values, or DeepSpeed's `latest` */,
    QD_CARRY
} qd_file_use;

typedef struct qd_listed {
    qd_file file;
    qd_file_kind kind;
    qd_file_use use;
    bool absent; /* Only its name is known, so it can only be left out. */
} qd_listed;

/* All zero is empty. */
typedef struct qd_listing {
    qd_list files;  /* qd_listed */
    json_t *places; /* from a name to the first file that has it and is not absent */
    json_t *absent; /* holds the names of the absent files */
} qd_listing;

/* Lists the files, and as absent ones those that a QD_LEFT_OUT_NAME among them names. The files
 * keep their order, and must outlive the listing. */
bool qd_listing_fill(qd_listing *listing, const qd_file *files, size_t count, qd_error *error);
void qd_listing_free(qd_listing *listing);
/* NULL if no such file is there. */
qd_listed *qd_listing_find(const qd_listing *listing, const char *name);

/* NOLINTBEGIN(bugprone-macro-parentheses): `f` is the name of the variable that it declares. */
#define QD_EACH_LISTED(f, listing)                                                                 \
    for (qd_listed *f = (listing)->files.items;                                                    \
         f && f < (qd_listed *)(listing)->files.items + (listing)->files.count; f++)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
