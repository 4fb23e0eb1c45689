#include "formats/folder/folder.h"

extern const qd_reader qd_npy_reader, qd_gguf_reader, qd_safetensors_reader, qd_zip_reader,
    qd_torch_legacy_reader, qd_tar_reader;
extern const qd_writer qd_safetensors_writer, qd_raw_writer, qd_npy_writer, qd_gguf_writer,
    qd_compressed_writer;

static const qd_reader *const readers[] = {
    &qd_npy_reader,          &qd_gguf_reader, &qd_safetensors_reader, &qd_zip_reader,
    &qd_torch_legacy_reader, &qd_tar_reader,  &qd_inline_reader};

const qd_writer *const qd_writers[] = {&qd_safetensors_writer, &qd_raw_writer,
                                       &qd_npy_writer,         &qd_gguf_writer,
                                       &qd_compressed_writer,  NULL};

const qd_writer *qd_default_writer(const qd_checkpoint *checkpoint, qd_operation operation) {
    return checkpoint->gguf && operation == QD_QUANTIZE ? &qd_gguf_writer : &qd_safetensors_writer;
}

bool qd_read_head(const qd_source *source, uint8_t head[QD_HEAD_BYTES], qd_error *error) {
    memset(head, 0, QD_HEAD_BYTES);
    return qd_source_read(source, 0, head, QD_MIN(source->size, QD_HEAD_BYTES), error);
}

const qd_reader *qd_reader_for(const uint8_t head[QD_HEAD_BYTES]) {
    for (size_t i = 0; i < QD_COUNT(readers); i++)
        if (readers[i]->recognises(head))
            return readers[i];
    return NULL;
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
        {"version https://git-lfs",
         "it is a Git LFS pointer; fetch the real file with `git lfs pull`"},
        {"\x1f\x8b", "it is compressed with gzip; send it uncompressed"},
        {"<", "it looks like a web page, as a failed download leaves"},
        {"@", "it looks like a file's name; with curl, use --data-binary @FILE"},
    };
    for (size_t i = 0; i < QD_COUNT(mistakes); i++)
        if (!memcmp(head, mistakes[i].start, strlen(mistakes[i].start)))
            return qd_fail(error, QD_UNKNOWN_FORMAT, "%s", mistakes[i].advice);
    return qd_fail(error, QD_UNKNOWN_FORMAT,
                   "it is not .npy, .npz, safetensors, GGUF, a PyTorch checkpoint, tar or JSON; "
                   "for raw values, give `dtype` and `shape`");
}

bool qd_read_file(qd_checkpoint *checkpoint, const qd_file *file, const qd_hints *hints,
                  qd_error *error) {
    uint8_t head[QD_HEAD_BYTES];
    const qd_source *source = qd_checkpoint_copy(checkpoint, &file->source, sizeof *source, error);
    if (!source || !qd_read_head(source, head, error))
        return false;
    if (source->size == 0)
        return qd_fail(error, QD_EMPTY_INPUT, "it is empty");
    if (hints->has_dtype || hints->has_shape)
        return read_described(checkpoint, source, head, hints, error);
    const qd_reader *reader = qd_reader_for(head);
    return reader ? reader->read(checkpoint, source, hints, error) : fail_unknown(head, error);
}

qd_checkpoint *qd_read_files(const qd_file *files, size_t count, qd_hints hints, qd_error *error) {
    qd_checkpoint *checkpoint = qd_checkpoint_new(error);
    bool ok = checkpoint && qd_read_folder(checkpoint, files, count, &hints, error);
    if (ok) /* Python writes Infinity into some configs, which only some writers need */
        qd_read_extra(checkpoint, QD_CONFIG_NAME, &checkpoint->config, &checkpoint->config_fault);
    for (size_t i = 0; ok && i < QD_COUNT(readers); i++)
        ok = !readers[i]->check_whole || readers[i]->check_whole(checkpoint, error);
    if (ok)
        return checkpoint;
    qd_checkpoint_free(checkpoint);
    return NULL;
}

uint64_t qd_image_reserve(qd_image *image, uint64_t bytes) {
    image->bytes += bytes;
    return image->bytes - bytes;
}

bool qd_image_put(qd_image *image, uint64_t offset, const void *data, size_t bytes,
                  qd_error *error) {
    if (bytes == 0)
        return true;
    qd_literal *literal = qd_list_extend(&image->literals, 1, sizeof *literal, error);
    if (!literal)
        return false;
    *literal = (qd_literal){offset, bytes, qd_allocate(bytes, 1, error)};
    if (literal->data && data)
        memcpy(literal->data, data, bytes);
    return literal->data != NULL;
}

bool qd_image_append(qd_image *image, const void *data, size_t bytes, qd_error *error) {
    return qd_image_put(image, qd_image_reserve(image, bytes), data, bytes, error);
}

void qd_image_free(qd_image *image) {
    for (size_t i = 0; i < image->literals.count; i++)
        free(((qd_literal *)image->literals.items)[i].data);
    free(image->literals.items);
    free(image->files.items);
}
