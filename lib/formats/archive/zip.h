/* A zip archive, read through libzip, with each member as a source. */
#ifndef QD_FORMATS_ARCHIVE_ZIP_H
#define QD_FORMATS_ARCHIVE_ZIP_H

#include <zip.h>

#include "formats/formats.h"

/* Of a file into what it holds. Deflate itself stops at 1,032, which zeros come close to. */
enum { QD_MAX_EXPANSION = 1100 };

typedef struct qd_inflater qd_inflater;
typedef struct qd_bands qd_bands;

typedef struct qd_member {
    const qd_source *source; /* NULL until it is opened */
    bool deflated, checked;
} qd_member;

/* It and its sources last as long as the checkpoint. */
typedef struct qd_zip {
    qd_checkpoint *checkpoint;
    const qd_source *file;
    zip_t *archive;
    size_t count;
    bool lacks_crcs; /* torch.save can be told to leave them all 0 */
    qd_member *members;
    uint64_t inflatable; /* what reading every tensor once may still cost */
    qd_inflater *inflater;
    qd_bands *bands;
    uint64_t gap_bytes, band_bytes; /* the most that those two will hold */
    /* Of libzip's reads from `file`: */
    uint64_t position, directory_bytes;
    qd_error fault; /* why the last one failed, or no code */
    zip_error_t status;
} qd_zip;

bool qd_is_zip(const uint8_t head[QD_HEAD_BYTES]);
qd_zip *qd_zip_open(qd_checkpoint *checkpoint, const qd_source *file, qd_error *error);
const char *qd_zip_name(const qd_zip *zip, size_t index);
/* False if there is no member of that name. */
bool qd_zip_find(const qd_zip *zip, const char *name, size_t *index);
const qd_source *qd_zip_member(qd_zip *zip, size_t index, qd_error *error);
/* Call it for each tensor that the checkpoint has taken from a member. If that is deflated, this
 * checks its CRC and arranges for the tensor to be read without seeking. */
bool qd_zip_settle(qd_zip *zip, size_t index, qd_tensor *tensor, qd_error *error);

/* ---- For stored members ---- */

/* The member as a source whose last read fails if the CRC is not that of `stat`. */
const qd_source *qd_checked(qd_zip *zip, const zip_stat_t *stat, const qd_source *member,
                            qd_error *error);
/* For one that may never be read whole: the next read checks all of it. */
void qd_check_whole_member(const qd_source *source);

/* ---- For the layers that inflate ---- */

/* Turns a failure of libzip's into an error, and returns false. */
bool qd_zip_fail(qd_zip *zip, zip_error_t *cause, qd_error *error);
const qd_source *qd_inflated(qd_zip *zip, size_t index, uint64_t bytes, qd_error *error);
/* Counts what is kept of such a source: what late threads have yet to read, or all that is passed
 * over if a tensor does not read it from front to back. */
void qd_inflated_count(const qd_source *inflated, bool is_in_order);
/* Inflates the whole of a source from qd_inflated(), to compare its size and its CRC. */
bool qd_inflated_check(const qd_source *inflated, qd_error *error);
/* Makes a strided tensor row-major. `passes` are those over its source to read it once. */
bool qd_band(qd_zip *zip, qd_tensor *tensor, uint64_t *passes, qd_error *error);

#endif
