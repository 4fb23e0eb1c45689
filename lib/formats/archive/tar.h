/* A model folder as one file. libarchive makes and parses the headers; the members' bytes are
 * written and read where they lie. */
#ifndef QD_FORMATS_ARCHIVE_TAR_H
#define QD_FORMATS_ARCHIVE_TAR_H

#include "formats/formats.h"
#include "formats/writer.h"

enum { QD_TAR_NAME_BYTES = 100 }; /* the most that a header holds */

/* What is put in the image between these two is a member. Its name must outlive the image. */
bool qd_tar_begin(qd_image *image, const char *name, qd_error *error);
bool qd_tar_end(qd_image *image, qd_error *error);
/* After the last member. */
bool qd_tar_close(qd_image *image, qd_error *error);

bool qd_is_tar(const uint8_t head[QD_HEAD_BYTES]);
/* Adds a qd_file for each member. Their names and sources last as long as the checkpoint. */
bool qd_tar_members(qd_checkpoint *checkpoint, const qd_source *source, qd_list *members,
                    qd_error *error);

#endif
