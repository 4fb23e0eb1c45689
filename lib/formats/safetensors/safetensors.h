/* The safetensors container:
 *
 *     length (u64)  header  data
 *
 * The header is JSON: for each entry {"dtype", "shape", "data_offsets": [begin, end]}, counted from
 * the start of the data, and strings under "__metadata__". Entries cover the data exactly. */
#ifndef QD_FORMATS_SAFETENSORS_SAFETENSORS_H
#define QD_FORMATS_SAFETENSORS_SAFETENSORS_H

#include "formats/formats.h"
#include "formats/json/json.h"
#include "formats/writer.h"

/* Adds each entry as a plain tensor, in the order of the data, and all of the metadata. */
bool qd_safetensors_read(qd_checkpoint *entries, const qd_source *source, qd_error *error);

typedef struct qd_safetensors_entry {
    char *name;
    qd_entry entry;
    uint64_t *offset; /* where to note its place in the image */
} qd_safetensors_entry;

/* Adds an entry called `name` + `suffix` to a list of them. */
bool qd_safetensors_list(qd_list *entries, const char *name, const char *suffix,
                         const qd_entry *entry, uint64_t *offset, qd_error *error);
void qd_safetensors_list_free(qd_list *entries);

/* Appends a whole file to the image. */
bool qd_safetensors_place(const qd_list *entries, json_t *metadata, qd_image *image,
                          qd_error *error);

/* Fails if a header of so many bytes cannot be written. */
bool qd_safetensors_check_header(uint64_t bytes, qd_error *error);

#endif
