/* What a request asks for: its options and its uploads. */
#ifndef JOBS_ORDER_H
#define JOBS_ORDER_H

#include "store/references.h"

/* What an upload is for. Each is also the name of its multipart field. */
typedef enum role { INPUT, SAMPLES, IMPORTANCE, TEXT, QUANTIZED, ROLE_COUNT } role;
extern const char *const role_names[ROLE_COUNT];
/* The value of the option of that name when the file came with the request. */
#define UPLOADED "uploaded"

typedef struct order {
    qd_operation operation;
    qd_options *options;
    file_set uploads[ROLE_COUNT];
    uint64_t kept_bytes; /* of the uploads of one that was restored, which are not yet open */
    char owner[ID_LENGTH + 1], request_id[MOST_REQUEST_ID + 1];
} order;

bool order_init(order *self, qd_operation operation, qd_error *error);
void order_free(order *self);

/* As the job's JSON has it. */
const char *order_operation(const order *self);
/* Whether it runs a model on text. */
bool order_has_text(const order *self);
bool order_flag(const order *self, const char *name);
/* What stands in for an upload: a reference, or the id of a stored calibration; else NULL. */
const char *order_reference(const order *self, role r);
const char *order_calibration(const order *self, role r);
/* Whether it has any of those, which take a look at the disk to check. */
bool order_refers(const order *self);
/* NULL if there is none. */
const char *order_destination(const order *self);
const char *order_webhook(const order *self);
uint64_t order_upload_bytes(const order *self);
/* Whether it takes only milliseconds, as a rule; see queue_judge(). */
bool order_is_small(const order *self);

/* If the one upload is JSON, takes the options from it; and drops it if it holds no data.
 * `declared` says that it must be JSON. */
bool order_read_body(order *self, bool declared, qd_error *error);
/* Whether the options fit together. */
bool order_check_options(const order *self, qd_error *error);
/* Whether it names the files that its operation needs beside the input. */
bool order_check_needs(const order *self, qd_error *error);
/* Both of those, and whether there is exactly one input, and one that may be read. */
bool order_check(const order *self, qd_error *error);

/* Drops what a folder's listing adds to a role that takes one file, and fails if it has more. */
bool order_settle_files(order *self, qd_error *error);
/* Opens what the references lead to, as if it had been uploaded. */
bool order_open_references(order *self, progress *watch, qd_error *error);
/* The options as anyone may see them, without the secrets that URLs can hold. */
char *order_shown(const order *self, qd_error *error);

/* Keeps the uploads as the blobs of job `id`, and returns a text to restore the order from. */
char *order_keep(order *self, const char *id, qd_error *error);
/* Restores the options. The uploads stay closed until order_open_kept(). */
bool order_restore(order *self, const char *text, qd_error *error);
bool order_open_kept(order *self, const char *text, const char *id, progress *watch,
                     qd_error *error);
void order_remove_kept(const char *text, const char *id);

#endif
