/* A folder's own model code, which transformers imports with trust_remote_code. */
#ifndef QD_FORMATS_FOLDER_CODE_H
#define QD_FORMATS_FOLDER_CODE_H

#include "formats/folder/listing.h"

/* Marks the Python files that the carried settings name, and those that these import. Where one of
 * them is only listed, it marks all, so that they are fetched for the next choice. */
bool qd_choose_code(qd_listing *listing, qd_error *error);

#endif
