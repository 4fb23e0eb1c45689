/* NumPy's .npz: a zip archive with a member NAME.npy for each array. */
#include "formats/numpy/numpy.h"
#include "formats/skipped.h"

#define SUFFIX ".npy"
/* Where macOS puts a file's attributes, under the file's own suffix. */
#define ATTRIBUTES "__MACOSX/"

static bool add_array(qd_zip *zip, size_t index, const qd_source *source, const char *name,
                      qd_error *error) {
    qd_checkpoint *checkpoint = zip->checkpoint;
    return qd_npy_reader.read(checkpoint, source, &(qd_hints){.name = name}, error) &&
           qd_zip_settle(zip, index, qd_tensor_at(checkpoint, checkpoint->tensors.count - 1),
                         error);
}

static bool read_member(qd_zip *zip, size_t index, size_t stem, qd_error *error) {
    const char *member = qd_zip_name(zip, index);
    const qd_source *source = qd_zip_member(zip, index, error);
    char *name = source ? qd_format(error, "%.*s", (int)stem, member) : NULL;
    bool ok =
        name && (add_array(zip, index, source, name, error) || qd_blame(error, "member", member));
    free(name);
    return ok;
}

bool qd_read_npz(qd_zip *zip, qd_error *error) {
    size_t before = zip->checkpoint->tensors.count;
    qd_skipped skipped = {0};
    qd_error if_none;
    qd_fail(&if_none, zip->count ? QD_UNKNOWN_FORMAT : QD_EMPTY_INPUT, "%s",
            zip->count ? "it is a zip archive, but not .npz or a PyTorch checkpoint; unzip it"
                       : "it is an empty zip archive");
    for (size_t i = 0; i < zip->count; i++) {
        const char *name = qd_zip_name(zip, i), *dot = strrchr(name, '.');
        if (!*name || name[strlen(name) - 1] == '/' ||
            !strncmp(name, ATTRIBUTES, strlen(ATTRIBUTES)))
            continue;
        if (dot && !strcmp(dot, SUFFIX)) {
            if (read_member(zip, i, (size_t)(dot - name), error))
                continue;
            if (!qd_error_is(error, QD_UNSUPPORTED_DTYPE))
                return false;
            if_none = *error;
        }
        qd_skip(&skipped, name);
    }
    if (zip->checkpoint->tensors.count > before)
        return qd_warn_skipped(zip->checkpoint, &skipped,
                               "an array of numbers in a dtype that quantd reads", error);
    *error = if_none;
    return false;
}
