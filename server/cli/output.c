#include "cli/output.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <unistd.h>

#include "blobs/results.h"
#include "cli/arguments.h"
#include "cli/inputs.h"
#include "cli/scratch.h"

#define STAGED "result"
enum { COPY_BYTES = 256 << 10 };

static bool is_empty_folder(const char *path) {
    DIR *listing = opendir(path);
    if (!listing)
        return false;
    const struct dirent *entry;
    do
        entry = readdir(listing);
    while (entry && (is(entry->d_name, ".") || is(entry->d_name, "..")));
    closedir(listing);
    return !entry;
}

/* NULL if there is none. */
static const char *objection(const output *self, const char *path) {
    if (!*path || is(path, "-") || strlen(path) >= PATH_MAX)
        return "must be a path";
    if (self->is_folder)
        return !self->exists || is_empty_folder(path)
                   ? NULL
                   : "is in the way: this format needs a new or empty folder, or a .tar";
    if (self->exists ? S_ISDIR(self->earlier.st_mode) : path[strlen(path) - 1] == '/')
        return "is a folder, and this format is one file";
    return self->exists && !S_ISREG(self->earlier.st_mode) ? "is not a regular file" : NULL;
}

/* The model holds the name of its data, so two models in one folder must not share that. */
static bool name_data_file(const output *self, qd_options *options, qd_error *error) {
    if (!is(qd_options_get(options, "format", NULL), "onnx") ||
        qd_options_get(options, "data_file", NULL))
        return true;
    const char *slash = strrchr(self->path, '/');
    char *portable = url_escape(slash ? slash + 1 : self->path, error),
         *name = portable ? allocated(format_text("%s.data", portable), error) : NULL;
    free(portable);
    bool ok = name && qd_options_set(options, "data_file", name, error);
    free(name);
    return ok;
}

bool output_init(output *self, const char *path, qd_options *options, qd_error *error) {
    self->is_folder = is(qd_options_get(options, "format", NULL), "compressed-tensors") &&
                      !has_extension(path, "tar");
    self->exists = !stat(path, &self->earlier);
    const char *why = objection(self, path);
    if (why)
        return qd_fail(error, QD_INVALID_OPTION, "OUT '%.300s' %s", path, why);
    if (!realpath(path, self->path))
        snprintf(self->path, sizeof self->path, "%s", path);
    char copy[PATH_MAX];
    snprintf(self->parent, sizeof self->parent, "%s", dirname(memcpy(copy, self->path, PATH_MAX)));
    return name_data_file(self, options, error);
}

static bool copy_out(const spool *blob, place part, int folder, const char *name, qd_error *error) {
    int fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return qd_fail_errno(error, "make a file");
    qd_source source = spool_source(blob);
    qd_sink sink = saving_sink(qd_sink_fd(fd));
    void *buffer = allocated(malloc(COPY_BYTES), error);
    bool ok = buffer != NULL;
    for (uint64_t done = 0; ok && done < part.bytes; done += COPY_BYTES) {
        size_t step = MIN(COPY_BYTES, part.bytes - done);
        ok = qd_source_read(&source, part.offset + done, buffer, step, error) &&
             qd_sink_write(&sink, done, buffer, step, error);
    }
    ok = ok && (!fdatasync(fd) || qd_fail_errno(error, "save a file"));
    free(buffer);
    close(fd);
    return ok;
}

/* Makes each folder on the way to the file, and saves its entry once the file is there. */
static bool copy_below(const spool *blob, place part, int folder, const char *path,
                       qd_error *error) {
    const char *slash = strchr(path, '/');
    if (!slash)
        return copy_out(blob, part, folder, path, error);
    char step[NAME_MAX + 1];
    snprintf(step, sizeof step, "%.*s", (int)(slash - path), path);
    int inner = mkdirat(folder, step, 0777) && errno != EEXIST
                    ? -1
                    : openat(folder, step, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (inner < 0)
        return qd_fail_errno(error, "make a folder");
    bool ok = copy_below(blob, part, inner, slash + 1, error) &&
              (!fsync(inner) || qd_fail_errno(error, "save a folder"));
    close(inner);
    return ok;
}

static bool stage_folder(const outcome *made, qd_error *error) {
    const json_t *files = json_object_get(made->result, "files");
    int folder = mkdirat(scratch_fd(), STAGED, 0777)
                     ? -1
                     : openat(scratch_fd(), STAGED, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return qd_fail_errno(error, "make a folder");
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(files); i++) {
        place file = place_of(json_array_get(files, i));
        ok = copy_below(made->blob, file, folder, file.filename, error);
    }
    ok = ok && (!fsync(folder) || qd_fail_errno(error, "save a folder"));
    close(folder);
    return ok;
}

/* Each part's name has OUT's stem in place of its own. The first is moved last, so that a loader
 * which finds it finds them all. */
static bool move_parts(const output *self, const outcome *made, qd_error *error) {
    const json_t *files = json_object_get(made->result, "files");
    bool ok = stage_folder(made, error);
    for (size_t i = json_array_size(files); ok && i-- > 0;) {
        const char *name = place_of(json_array_get(files, i)).filename;
        char *staged = allocated(format_text(STAGED "/%s", name), error),
             *path = staged ? allocated(output_part(self->path, name), error) : NULL;
        ok = path && scratch_move_out(staged, path, error);
        free(staged);
        free(path);
    }
    return ok;
}

char *output_part(const char *path, const char *name) {
    size_t stem = strlen(path) - (has_extension(path, "gguf") ? strlen(".gguf") : 0);
    return format_text("%.*s%s", (int)stem, path, strchr(name, '-'));
}

/* Only the data of an earlier OUT may be replaced. */
static bool check_data_path(const output *self, const char *path, const order *inputs,
                            qd_error *error) {
    struct stat there;
    if (stat(path, &there))
        return !is(basename((char *)path), basename((char *)self->path)) ||
               qd_fail(error, QD_INVALID_OPTION, "--data-file must differ from it");
    return (self->exists && there.st_ino != self->earlier.st_ino && !inputs_hold(inputs, &there)) ||
           qd_fail(error, QD_INVALID_OPTION,
                   "'%.200s' is in the way of its weights; remove that, or give --data-file", path);
}

/* An earlier OUT goes first, so that no model is ever beside another's data. */
static bool move_with_data(const output *self, const job *done, qd_error *error) {
    const json_t *files = json_object_get(done->outcome.result, "files");
    const char *model = place_of(json_array_get(files, 0)).filename,
               *data = place_of(json_array_get(files, 1)).filename;
    char *staged[] = {format_text(STAGED "/%s", model), format_text(STAGED "/%s", data)},
         *path = format_text("%s/%s", self->parent, data);
    bool ok =
        allocated(staged[0], error) && allocated(staged[1], error) && allocated(path, error) &&
        check_data_path(self, path, &done->order, error) && stage_folder(&done->outcome, error) &&
        (!self->exists || !unlink(self->path) || qd_fail_errno(error, "replace it")) &&
        scratch_move_out(staged[1], path, error) && scratch_move_out(staged[0], self->path, error);
    free(staged[0]);
    free(staged[1]);
    free(path);
    return ok;
}

static bool stage_file(const outcome *made, qd_error *error) {
    place whole = place_of(made->result);
    return whole.bytes == spool_source(made->blob).size
               ? folder_keep(made->blob, STAGED, error)
               : copy_out(made->blob, whole, scratch_fd(), STAGED, error);
}

bool output_write(const output *self, const job *done, qd_error *error) {
    const outcome *made = &done->outcome;
    bool has_data = is(made->format, "onnx") && json_object_get(made->result, "files");
    if (has_data || output_is_split(made))
        return (has_data ? move_with_data(self, done, error) : move_parts(self, made, error)) ||
               qd_fail(error, error->code, "OUT '%.300s': %s", self->path, error->detail);
    mode_t mask = umask(0);
    umask(mask);
    mode_t fresh = (self->is_folder ? 0777 : 0666) & ~mask;
    bool ok = self->is_folder ? stage_folder(made, error) : stage_file(made, error);
    /* This fails on a file system that has no modes, which is no reason to lose the result. */
    fchmodat(scratch_fd(), STAGED, self->exists ? self->earlier.st_mode & 0777 : fresh, 0);
    return (ok && scratch_move_out(STAGED, self->path, error)) ||
           qd_fail(error, error->code, "OUT '%.300s': %s", self->path, error->detail);
}
