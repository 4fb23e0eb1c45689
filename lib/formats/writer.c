#include "formats/writer.h"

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

void qd_image_drop_literals(qd_image *image) {
    for (size_t i = 0; i < image->literals.count; i++)
        free(((qd_literal *)image->literals.items)[i].data);
    free(image->literals.items);
    image->literals = (qd_list){0};
}

void qd_image_free(qd_image *image) {
    qd_image_drop_literals(image);
    free(image->files.items);
    qd_arena_free(&image->names);
}
