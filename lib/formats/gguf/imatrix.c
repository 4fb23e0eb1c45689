/* The .dat form is a count of entries (i32), and for each:
 *
 *     name length (i32)  name  calls (i32)  value count (i32)  values (f32 each) */
#include "formats/gguf/imatrix.h"

#include "formats/gguf/gguf.h"

extern const qd_reader qd_gguf_reader;

enum { MAX_NAME = 255 };

static bool add_entry(qd_checkpoint *sums, const qd_source *source, uint64_t *at, qd_error *error) {
    char name[MAX_NAME + sizeof QD_IMATRIX_SUFFIX];
    uint32_t length, counts[2];
    if (!qd_source_read(source, *at, &length, sizeof length, error))
        return false;
    if (length > MAX_NAME)
        return qd_fail(error, QD_MALFORMED_FILE, "it is not a file that llama-imatrix writes");
    *at += sizeof length;
    if (!qd_source_read(source, *at, name, length, error) ||
        !qd_source_read(source, *at + length, counts, sizeof counts, error))
        return false;
    memcpy(name + length, QD_IMATRIX_SUFFIX, sizeof QD_IMATRIX_SUFFIX);
    qd_tensor tensor =
        qd_plain_tensor(&(qd_shape){1, {counts[1]}}, QD_F32, source, *at + length + sizeof counts);
    *at = tensor.parts[QD_CODES].offset + qd_layout_bytes(&tensor.layout);
    return qd_checkpoint_add(sums, name, &tensor, error);
}

qd_checkpoint *qd_imatrix_open(const qd_file *file, qd_error *error) {
    uint32_t count = 0;
    bool ok = qd_source_read(&file->source, 0, &count, sizeof count, error);
    qd_checkpoint *sums = ok ? qd_checkpoint_new(error) : NULL;
    const qd_source *source =
        sums ? qd_checkpoint_copy(sums, &file->source, sizeof *source, error) : NULL;
    ok = source != NULL;
    if (!memcmp(&count, GGUF_MAGIC, sizeof count))
        ok = ok && qd_gguf_reader.read(sums, source, &(qd_hints){0}, error) &&
             qd_gguf_reader.check_whole(sums, error);
    else
        for (uint64_t at = sizeof count; ok && count > 0; count--)
            ok = add_entry(sums, source, &at, error);
    if (ok)
        return sums;
    qd_blame(error, "file", file->name);
    qd_checkpoint_free(sums);
    return NULL;
}
