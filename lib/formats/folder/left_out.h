#ifndef QD_FORMATS_FOLDER_LEFT_OUT_H
#define QD_FORMATS_FOLDER_LEFT_OUT_H

#include "formats/folder/listing.h"

#define QD_UNUSED_FILES "left out the files that no loader reads"

/* Names the files that are neither read nor carried, in one warning for each reason. */
bool qd_warn_left_out(qd_checkpoint *checkpoint, const qd_listing *listing, qd_error *error);

#endif
