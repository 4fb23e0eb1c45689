#include "formats/open/open.h"

#include "formats/archive/tar.h"
#include "formats/folder/read.h"
#include "formats/folder/root.h"
#include "formats/json/inline.h"
#include "formats/numpy/numpy.h"
#include "formats/torch/torch.h"

extern const qd_reader qd_gguf_reader, qd_onnx_reader, qd_safetensors_reader,
    qd_torch_legacy_reader;

static bool holds_weights(const uint8_t head[QD_HEAD_BYTES]);
static bool read_file(qd_checkpoint *, const qd_file *, const qd_hints *, qd_error *);
static const qd_file_reader any_format = {.holds_weights = holds_weights, .read = read_file};

/* ---- Archives, which hold other formats ---- */

static bool read_zip(qd_checkpoint *checkpoint, const qd_source *source, const qd_hints *hints,
                     qd_error *error) {
    qd_zip *zip = qd_zip_open(checkpoint, source, error);
    for (size_t i = 0; zip && i < zip->count; i++) {
        const char *slash = strchr(qd_zip_name(zip, i), '/');
        if (slash && !strcmp(slash, "/data.pkl"))
            return qd_read_torch_zip(zip, i, hints, error);
    }
    return zip && qd_read_npz(zip, error);
}

static bool read_tar(qd_checkpoint *checkpoint, const qd_source *source, const qd_hints *hints,
                     qd_error *error) {
    if (hints->in_tar)
        return qd_fail(error, QD_UNKNOWN_FORMAT, "it is a tar within a tar");
    qd_list members = {0};
    bool ok = qd_tar_members(checkpoint, source, &members, error) &&
              qd_enter_root(checkpoint, &members, error) &&
              qd_read_folder(checkpoint, members.items, members.count, &(qd_hints){.in_tar = true},
                             &any_format, error);
    free(members.items);
    return ok;
}

static const qd_reader zip_reader = {.recognises = qd_is_zip, .read = read_zip};
static const qd_reader tar_reader = {.recognises = qd_is_tar, .read = read_tar};

/* ---- Any file ---- */

static const qd_reader *const readers[] = {
    &qd_npy_reader,          &qd_gguf_reader, &qd_safetensors_reader, &zip_reader,
    &qd_torch_legacy_reader, &tar_reader,     &qd_onnx_reader,        &qd_inline_reader};

static const qd_reader *reader_for(const uint8_t head[QD_HEAD_BYTES]) {
    for (size_t i = 0; i < QD_COUNT(readers); i++)
        if (readers[i]->recognises(head))
            return readers[i];
    return NULL;
}

bool qd_is_inline(const uint8_t head[QD_HEAD_BYTES]) {
    return reader_for(head) == &qd_inline_reader;
}

static bool holds_weights(const uint8_t head[QD_HEAD_BYTES]) {
    return reader_for(head) && !qd_is_inline(head);
}

static bool read_raw(qd_checkpoint *checkpoint, const qd_source *source, const qd_hints *hints,
                     qd_error *error) {
    if (!hints->has_dtype || !hints->has_shape)
        return qd_fail(error, QD_INVALID_OPTION,
                       "raw values need both `dtype` and `shape`; `%s` is missing",
                       hints->has_dtype ? "shape" : "dtype");
    qd_tensor tensor = qd_plain_tensor(&hints->shape, hints->dtype, source, 0);
    uint64_t bytes = qd_layout_bytes(&tensor.layout);
    if (bytes != source->size)
        return qd_fail(error, QD_DIMENSION_MISMATCH,
                       "`shape` has %" PRIu64 " values, which take %" PRIu64
                       " bytes as %s, but there are %" PRIu64 " bytes",
                       tensor.layout.numel, bytes, qd_dtypes[hints->dtype].name, source->size);
    return qd_checkpoint_add(checkpoint, hints->name, &tensor, error);
}

/* Raw values can begin like anything, so beside `dtype` or `shape` only valid JSON is not raw. */
static bool read_described(qd_checkpoint *checkpoint, const qd_source *source, const uint8_t *head,
                           const qd_hints *hints, qd_error *error) {
    if (qd_inline_reader.recognises(head) && source->size <= QD_MAX_INLINE_BYTES) {
        if (qd_inline_reader.read(checkpoint, source, hints, error))
            return true;
        if (!qd_error_is(error, QD_INVALID_JSON) || !hints->has_dtype || !hints->has_shape)
            return false;
    }
    return read_raw(checkpoint, source, hints, error);
}

static bool fail_unknown(const uint8_t *head, qd_error *error) {
    static const struct {
        const char *start, *advice;
    } mistakes[] = {
        {QD_LFS_POINTER, QD_LFS_ADVICE},
        {"\x1f\x8b", "it is compressed with gzip; send it uncompressed"},
        {"<", "it looks like a web page, as a failed download leaves"},
        {"@", "it looks like a file's name; with curl, use --data-binary @FILE"},
    };
    for (size_t i = 0; i < QD_COUNT(mistakes); i++)
        if (!memcmp(head, mistakes[i].start, strlen(mistakes[i].start)))
            return qd_fail(error, QD_UNKNOWN_FORMAT, "%s", mistakes[i].advice);
    return qd_fail(error, QD_UNKNOWN_FORMAT,
                   "it is not .npy, .npz, safetensors, GGUF, ONNX, a PyTorch checkpoint, tar or "
                   "JSON; for raw values, give `dtype` and `shape`");
}

static bool read_file(qd_checkpoint *checkpoint, const qd_file *file, const qd_hints *hints,
                      qd_error *error) {
    uint8_t head[QD_HEAD_BYTES];
    const qd_source *source = qd_checkpoint_copy(checkpoint, &file->source, sizeof *source, error);
    if (!source || !qd_read_head(source, head, error))
        return false;
    if (source->size == 0)
        return qd_fail(error, QD_EMPTY_INPUT, "it is empty");
    if (hints->has_dtype || hints->has_shape)
        return read_described(checkpoint, source, head, hints, error);
    const qd_reader *reader = reader_for(head);
    return reader ? reader->read(checkpoint, source, hints, error) : fail_unknown(head, error);
}

qd_checkpoint *qd_read_files(const qd_file *files, size_t count, qd_hints hints, qd_error *error) {
    qd_checkpoint *checkpoint = qd_checkpoint_new(error);
    bool ok = checkpoint && qd_read_folder(checkpoint, files, count, &hints, &any_format, error);
    for (size_t i = 0; ok && i < QD_COUNT(readers); i++)
        ok = !readers[i]->check_whole || readers[i]->check_whole(checkpoint, error);
    if (ok)
        return checkpoint;
    qd_checkpoint_free(checkpoint);
    return NULL;
}
