/* A zip archive:
 *
 *     (header  member's bytes)...  directory  [zip64 end record]  end record
 *
 * libzip parses it, through the callback here. A stored member then becomes a slice of the file,
 * which threads read at full speed; only a deflated one is read through libzip. */
#include "formats/archive/zip.h"

#include "formats/slice.h"

#define MEMBER_MAGIC "PK\3\4"
#define END_MAGIC "PK\5\6"
#define END64_MAGIC "PK\6\6"
enum {
    MAGIC_BYTES = 4,
    /* libzip holds the whole directory, in several times its size. */
    MAX_MEMBERS = 250000,
    MAX_DIRECTORY_BYTES = 32 << 20,
    END64_COUNT = 32, /* the place of a u64 */
    MIN_ENTRY_BYTES = 46,
    /* Strided tensors, and tensors that share a member, inflate it more than once. */
    MAX_PASSES = 32,
    FREE_INFLATED_BYTES = 256 << 20,
};

static bool fail_members(qd_error *error) {
    return qd_fail(error, QD_TOO_LARGE,
                   "a zip archive may have at most %d members, listed in %d MiB", MAX_MEMBERS,
                   MAX_DIRECTORY_BYTES >> 20);
}

/* libzip has no limits of its own, and allocates for any count that the file has room for. */
static bool check_directory(qd_zip *zip, const uint8_t *data, size_t bytes) {
    zip->directory_bytes += bytes;
    bool fits = zip->directory_bytes <= MAX_DIRECTORY_BYTES;
    for (size_t at = 0; fits && at + END64_COUNT + sizeof(uint64_t) <= bytes; at++) {
        uint64_t count = qd_load_uint(data + at + END64_COUNT, sizeof count);
        fits = memcmp(data + at, END64_MAGIC, MAGIC_BYTES) != 0 || count <= MAX_MEMBERS ||
               count > zip->file->size / MIN_ENTRY_BYTES;
    }
    return fits || fail_members(&zip->fault);
}

static zip_int64_t serve_read(qd_zip *zip, void *data, uint64_t wanted) {
    size_t bytes = QD_MIN(wanted, zip->file->size - zip->position);
    if (!qd_source_read(zip->file, zip->position, data, bytes, &zip->fault) ||
        (!zip->archive && !check_directory(zip, data, bytes))) {
        zip_error_set(&zip->status, ZIP_ER_READ, 0);
        return -1;
    }
    zip->position += bytes;
    return (zip_int64_t)bytes;
}

static zip_int64_t serve(void *context, void *data, zip_uint64_t bytes, zip_source_cmd_t command) {
    qd_zip *zip = context;
    switch (command) {
    case ZIP_SOURCE_READ:
        return serve_read(zip, data, bytes);
    case ZIP_SOURCE_SEEK: {
        zip_int64_t to = zip_source_seek_compute_offset(zip->position, zip->file->size, data, bytes,
                                                        &zip->status);
        zip->position = to < 0 ? zip->position : (uint64_t)to;
        return QD_MIN(to, 0);
    }
    case ZIP_SOURCE_TELL:
        return (zip_int64_t)zip->position;
    case ZIP_SOURCE_STAT:
        ((zip_stat_t *)data)->size = zip->file->size;
        ((zip_stat_t *)data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
    case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&zip->status, data, bytes);
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    default: /* open, close, free */
        return 0;
    }
}

static bool open_archive(qd_zip *zip, qd_error *error) {
    zip_error_t cause;
    zip_error_init(&cause);
    zip_source_t *source = zip_source_function_create(serve, zip, &cause);
    zip->archive = source ? zip_open_from_source(source, ZIP_RDONLY, &cause) : NULL;
    if (!zip->archive) {
        qd_zip_fail(zip, &cause, error);
        zip_source_free(source);
    }
    zip_error_fini(&cause);
    return zip->archive != NULL;
}

static bool list_members(qd_zip *zip, qd_error *error) {
    zip->count = (size_t)zip_get_num_entries(zip->archive, 0);
    if (zip->count > MAX_MEMBERS)
        return fail_members(error);
    uint64_t total = 0;
    zip->lacks_crcs = zip->count > 1;
    for (size_t i = 0; i < zip->count; i++) {
        zip_stat_t stat;
        if (zip_stat_index(zip->archive, i, 0, &stat))
            return qd_zip_fail(zip, zip_get_error(zip->archive), error);
        zip->lacks_crcs &= stat.crc == 0;
        if (__builtin_add_overflow(total, stat.size, &total) ||
            total / QD_MAX_EXPANSION > zip->file->size)
            return qd_fail(error, QD_TOO_LARGE,
                           "a zip archive may expand to at most %d times its size",
                           QD_MAX_EXPANSION);
    }
    zip->inflatable = MAX_PASSES * total + FREE_INFLATED_BYTES;
    zip->members = qd_allocate(zip->count, sizeof *zip->members, error);
    return zip->members != NULL;
}

static void free_zip(void *object) {
    qd_zip *zip = object;
    if (zip->archive)
        zip_discard(zip->archive);
    free(zip->members);
    free(zip);
}

qd_zip *qd_zip_open(qd_checkpoint *checkpoint, const qd_source *file, qd_error *error) {
    qd_zip *zip = qd_checkpoint_own(checkpoint, calloc(1, sizeof *zip), free_zip, error);
    if (!zip)
        return NULL;
    *zip = (qd_zip){.checkpoint = checkpoint, .file = file};
    return open_archive(zip, error) && list_members(zip, error) ? zip : NULL;
}

const char *qd_zip_name(const qd_zip *zip, size_t index) {
    const char *name = zip_get_name(zip->archive, index, 0);
    return name ? name : "";
}

bool qd_zip_find(const qd_zip *zip, const char *name, size_t *index) {
    zip_int64_t found = zip_name_locate(zip->archive, name, 0);
    *index = (size_t)found;
    return found >= 0;
}

/* libzip does not say where a member begins, but it has to go there for the first byte. */
static const qd_source *open_stored(qd_zip *zip, const zip_stat_t *stat, qd_error *error) {
    if (stat->size == 0)
        return qd_slice(zip->checkpoint, zip->file, 0, 0, error);
    uint8_t first;
    zip_file_t *file = zip_fopen_index(zip->archive, stat->index, 0);
    bool ok =
        (file && zip_fread(file, &first, 1) == 1) ||
        qd_zip_fail(zip, file ? zip_file_get_error(file) : zip_get_error(zip->archive), error);
    uint64_t start = zip->position - 1;
    if (file)
        zip_fclose(file);
    const qd_source *slice =
        ok ? qd_slice(zip->checkpoint, zip->file, start, stat->size, error) : NULL;
    return slice && !zip->lacks_crcs ? qd_checked(zip, stat, slice, error) : slice;
}

static bool open_member(qd_zip *zip, size_t index, qd_member *member, qd_error *error) {
    zip_stat_t stat;
    if (zip_stat_index(zip->archive, index, 0, &stat))
        return qd_zip_fail(zip, zip_get_error(zip->archive), error);
    if (stat.encryption_method != ZIP_EM_NONE)
        return qd_fail(error, QD_UNKNOWN_FORMAT, "it is encrypted; zip it without a password");
    if (stat.comp_method != ZIP_CM_STORE && stat.comp_method != ZIP_CM_DEFLATE)
        return qd_fail(error, QD_UNKNOWN_FORMAT,
                       "it is compressed by zip method %d; store it, or use deflate",
                       stat.comp_method);
    member->deflated = stat.comp_method == ZIP_CM_DEFLATE;
    if (!member->deflated && stat.size != stat.comp_size)
        return qd_fail(error, QD_MALFORMED_FILE, "it is stored, but its two sizes differ");
    member->source = member->deflated ? qd_inflated(zip, index, stat.size, error)
                                      : open_stored(zip, &stat, error);
    return member->source != NULL;
}

const qd_source *qd_zip_member(qd_zip *zip, size_t index, qd_error *error) {
    qd_member *member = &zip->members[index];
    if (!member->source && !open_member(zip, index, member, error))
        qd_blame(error, "member", qd_zip_name(zip, index));
    return member->source;
}

bool qd_zip_settle(qd_zip *zip, size_t index, qd_tensor *tensor, qd_error *error) {
    qd_member *member = &zip->members[index];
    uint64_t passes = 1, cost;
    bool is_part = qd_layout_bytes(&tensor->layout) + QD_HEAD_BYTES < member->source->size;
    if (is_part)
        qd_check_whole_member(member->source);
    if (!member->deflated || tensor->layout.numel == 0)
        return true;
    if (tensor->strides && !qd_band(zip, tensor, &passes, error))
        return false;
    if (__builtin_mul_overflow(passes, member->source->size, &cost) || cost > zip->inflatable)
        return qd_fail(error, QD_TOO_LARGE,
                       "its values are so far from C order that the archive would be inflated over "
                       "%d times; save it in C order, or without compression",
                       MAX_PASSES);
    zip->inflatable -= cost;
    qd_inflated_count(member->source, passes == 1 && !is_part);
    /* Left for later, damage would first show as values that are not finite. */
    member->checked = member->checked || qd_inflated_check(member->source, error);
    return member->checked;
}

bool qd_is_zip(const uint8_t head[QD_HEAD_BYTES]) {
    return !memcmp(head, MEMBER_MAGIC, MAGIC_BYTES) || !memcmp(head, END_MAGIC, MAGIC_BYTES);
}
