#include "formats/archive/tar.h"

#include <archive.h>
#include <archive_entry.h>

#include "formats/slice.h"

enum { BLOCK = 512, MAGIC_AT = 257, MAX_MEMBERS = 10000 };

/* ---- Writing ---- */

bool qd_tar_begin(qd_image *image, const char *name, qd_error *error) {
    qd_result_file *file = qd_list_extend(&image->files, 1, sizeof *file, error);
    if (file)
        *file = (qd_result_file){name, qd_image_reserve(image, BLOCK) + BLOCK, 0};
    return file != NULL;
}

/* GNU's header is one block for a member of any size. */
static bool make_header(const qd_result_file *file, uint8_t header[BLOCK], qd_error *error) {
    struct archive *tar = archive_write_new();
    struct archive_entry *entry = archive_entry_new();
    size_t used = 0;
    if (entry) {
        archive_entry_set_pathname(entry, file->name);
        archive_entry_set_size(entry, (la_int64_t)file->bytes);
        archive_entry_set_mode(entry, AE_IFREG | 0644);
    }
    bool ok = tar && entry && !archive_write_set_format_gnutar(tar) &&
              !archive_write_set_bytes_per_block(tar, 0) &&
              !archive_write_open_memory(tar, header, BLOCK, &used) &&
              !archive_write_header(tar, entry);
    archive_entry_free(entry);
    archive_write_free(tar); /* which finds no room for the member's data, and gives up */
    return ok || qd_fail_memory(error);
}

bool qd_tar_end(qd_image *image, qd_error *error) {
    qd_result_file *file = (qd_result_file *)image->files.items + image->files.count - 1;
    uint8_t header[BLOCK];
    file->bytes = image->bytes - file->offset;
    return make_header(file, header, error) &&
           qd_image_put(image, file->offset - BLOCK, header, BLOCK, error) &&
           qd_image_append(image, NULL, qd_round_up(image->bytes, BLOCK) - image->bytes, error);
}

bool qd_tar_close(qd_image *image, qd_error *error) {
    return qd_image_append(image, NULL, 2 * BLOCK, error);
}

/* ---- Reading ---- */

typedef struct cursor {
    const qd_source *source;
    uint64_t at;
    uint8_t block[BLOCK];
    qd_error *error;
    bool failed;
} cursor;

static la_int64_t skip_bytes(struct archive *tar, void *context, la_int64_t wanted) {
    (void)tar;
    cursor *c = context;
    uint64_t bytes = QD_MIN((uint64_t)wanted, c->source->size - c->at);
    c->at += bytes;
    return (la_int64_t)bytes;
}

static la_ssize_t read_block(struct archive *tar, void *context, const void **data) {
    cursor *c = context;
    size_t bytes = (size_t)skip_bytes(tar, c, BLOCK);
    *data = c->block;
    c->failed = !qd_source_read(c->source, c->at - bytes, c->block, bytes, c->error);
    return c->failed ? ARCHIVE_FATAL : (la_ssize_t)bytes;
}

static bool add_member(qd_checkpoint *checkpoint, const qd_extent start,
                       struct archive_entry *entry, qd_list *members, qd_error *error) {
    const char *path = archive_entry_pathname(entry);
    if (!path || archive_entry_filetype(entry) == AE_IFDIR)
        return true;
    if (archive_entry_filetype(entry) != AE_IFREG || archive_entry_hardlink(entry) ||
        archive_entry_sparse_count(entry))
        return qd_fail(error, QD_MALFORMED_FILE,
                       "its member '%.200s' is a link or a sparse file; make it with tar "
                       "--dereference --hard-dereference",
                       path);
    const qd_source *slice = qd_slice(checkpoint, start.source, start.offset,
                                      (uint64_t)archive_entry_size(entry), error);
    const char *name = slice ? qd_checkpoint_copy(checkpoint, path, strlen(path) + 1, error) : NULL;
    qd_file *member = name ? qd_list_extend(members, 1, sizeof *member, error) : NULL;
    if (member)
        *member = (qd_file){name, *slice};
    return member != NULL;
}

bool qd_tar_members(qd_checkpoint *checkpoint, const qd_source *source, qd_list *members,
                    qd_error *error) {
    cursor c = {source, .error = error};
    struct archive *tar = archive_read_new();
    if (!tar)
        return qd_fail_memory(error);
    archive_read_support_format_tar(tar);
    int status = archive_read_open2(tar, &c, NULL, read_block, skip_bytes, NULL);
    bool ok = true;
    struct archive_entry *entry;
    for (size_t seen = 0; ok && status >= ARCHIVE_WARN; seen++) {
        status = archive_read_next_header(tar, &entry);
        if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
            break;
        ok = seen < MAX_MEMBERS
                 ? add_member(checkpoint,
                              (qd_extent){source, (uint64_t)archive_filter_bytes(tar, 0)}, entry,
                              members, error)
                 : qd_fail(error, QD_TOO_LARGE, "a tar may have %d members", MAX_MEMBERS);
    }
    if (ok && status != ARCHIVE_EOF)
        ok = !c.failed &&
             qd_fail(error, QD_MALFORMED_FILE, "the tar is damaged or cut short: %s",
                     archive_error_string(tar) ? archive_error_string(tar) : "no header");
    archive_read_free(tar);
    return ok;
}

bool qd_is_tar(const uint8_t head[QD_HEAD_BYTES]) {
    return !memcmp(head + MAGIC_AT, "ustar", sizeof "ustar") ||
           !memcmp(head + MAGIC_AT, "ustar  ", sizeof "ustar  ");
}
