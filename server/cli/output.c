#include "cli/output.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <unistd.h>

#include "blobs/results.h"
#include "cli/arguments.h"
#include "cli/companions.h"
#include "cli/inputs.h"
#include "cli/paths.h"
#include "cli/scratch.h"

#define STAGED "result"
#define FILLED "folder"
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
static const char *objection(const output *self) {
    const char *path = self->given;
    if (!*path || is(path, "-") || strlen(path) >= PATH_MAX)
        return "must be a path";
    if (self->kind == TO_FOLDER && self->exists && !is_empty_folder(path))
        return self->is_family
                   ? "is in the way: a family needs a new or empty folder, or a .tar"
                   : "is in the way: this format needs a new or empty folder, or a .tar";
    return self->kind == TO_FILE && self->exists && !S_ISREG(self->earlier.st_mode)
               ? "is not a regular file"
               : NULL;
}

/* Fills in the rest from `given`. */
static bool locate(output *self, qd_error *error) {
    self->exists = !stat(self->given, &self->earlier);
    bool is_file = !self->exists && errno == ENOTDIR && self->kind != TO_FILE;
    const char *why = is_file ? "leads through a file, and so cannot be a folder" : objection(self);
    if (why)
        return qd_fail(error, QD_INVALID_OPTION, "OUT '%.300s' %s", self->given, why);
    if (self->is_split || !realpath(self->given, self->path))
        snprintf(self->path, sizeof self->path, "%s", self->given);
    char copy[PATH_MAX];
    memcpy(copy, self->path, PATH_MAX);
    snprintf(self->parent, sizeof self->parent, "%s",
             self->kind == INTO_FOLDER && self->exists ? copy : dirname(copy));
    return true;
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

static bool has_option(const qd_options *options, const char *name) {
    qd_error ignored;
    char *text = qd_options_json(options, &ignored);
    json_t *given = text ? json_loads(text, 0, NULL) : NULL;
    bool found = json_object_get(given, name) != NULL;
    json_decref(given);
    free(text);
    return found;
}

bool output_init(output *self, const char *path, order *of, qd_error *error) {
    *self = (output){.given = path, .is_family = order_is_family(of)};
    bool is_tar = has_extension(path, "tar") && !names_folder(path),
         fills = self->is_family ||
                 is(qd_options_get(of->options, "format", NULL), "compressed-tensors");
    self->kind = fills && !is_tar ? TO_FOLDER : names_folder(path) ? INTO_FOLDER : TO_FILE;
    self->is_split = !self->is_family && has_option(of->options, "split_size");
    return locate(self, error) &&
           (self->kind != TO_FILE || is_tar || name_data_file(self, of->options, error));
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

static bool check_part(const char *path, const order *inputs, qd_error *error) {
    struct stat there;
    if (inputs_hold(inputs, path))
        return qd_fail(error, QD_INVALID_OPTION,
                       "its parts would replace '%.200s', which is one of the inputs; give another "
                       "OUT",
                       path);
    return stat(path, &there) || S_ISREG(there.st_mode) ||
           qd_fail(error, QD_INVALID_OPTION,
                   "'%.200s' is in the way of its parts, and is not a regular file", path);
}

static bool find_earlier_parts(const output *self, const order *inputs, text_list *earlier,
                               qd_error *error) {
    bool ok = parts_find(self->path, earlier, error);
    for (size_t i = 0; ok && i < earlier->count; i++)
        ok = check_part(earlier->items[i], inputs, error);
    return ok;
}

static char *data_path(const output *self, const char *name) {
    return format_text("%s/%s", self->parent, name);
}

/* Only the data that the earlier OUT names may be replaced. */
static bool find_earlier_data(const output *self, const char *name, const order *inputs,
                              text_list *earlier, qd_error *error) {
    if (is(name, basename((char *)self->path)))
        return qd_fail(error, QD_INVALID_OPTION, "--data-file must differ from it");
    if (self->exists && !text_list_add(earlier, strdup(self->path)))
        return qd_fail_memory(error);
    struct stat there;
    char *path = allocated(data_path(self, name), error);
    if (!path || lstat(path, &there)) {
        bool ok = path != NULL;
        free(path);
        return ok;
    }
    bool is_read = inputs_hold(inputs, path);
    if (!is_read && !S_ISDIR(there.st_mode) && self->exists && onnx_names_data(self->path, name))
        return text_list_add(earlier, path) || qd_fail_memory(error);
    qd_fail(error, QD_INVALID_OPTION,
            "'%.200s' is in the way of its weights, and is %s --data-file", path,
            is_read ? "one of the inputs; give another"
                    : "not the data of an earlier OUT; remove it, or give another");
    free(path);
    return false;
}

static bool blame(const output *self, qd_error *error) {
    return qd_fail(error, error->code, "OUT '%.300s': %s", self->path, error->detail);
}

/* vLLM loads every safetensors file of a model's folder. */
static bool spares_model(const output *self, const qd_options *options, qd_error *error) {
    return !is(qd_options_get(options, "format", "safetensors"), "safetensors") ||
           !has_config(self->path) ||
           qd_fail(error, QD_INVALID_OPTION,
                   "OUT '%.300s' is a model's folder, whose loaders would take the result for its "
                   "weights; give another, or a file's name",
                   self->given);
}

/* Whether a model is too large to hold its data shows only later, so that is checked again. */
bool output_check(const output *self, const order *inputs, qd_error *error) {
    if (self->is_family != order_is_family(inputs))
        return qd_fail(error, QD_INVALID_OPTION,
                       "several schemes must come from the command line, not from IN");
    if (self->kind != TO_FILE)
        return self->kind == TO_FOLDER || spares_model(self, inputs->options, error);
    if (!self->is_split && inputs_hold(inputs, self->path))
        return qd_fail(error, QD_INVALID_OPTION, "OUT '%.300s' is one of the inputs", self->path);
    const char *data = qd_options_get(inputs->options, "data_file", NULL);
    text_list earlier = {0};
    bool ok = self->is_split ? find_earlier_parts(self, inputs, &earlier, error)
                             : !data || !order_flag(inputs, "external_data") ||
                                   find_earlier_data(self, data, inputs, &earlier, error);
    text_list_free(&earlier);
    return ok || blame(self, error);
}

/* A part's name has OUT's stem in place of its own. An ONNX model comes before its data. */
static bool move_several(const output *self, const job *done, qd_error *error) {
    const json_t *files = json_object_get(done->outcome.result, "files");
    bool is_split = is(done->outcome.format, "gguf");
    text_list earlier = {0}, staged = {0}, paths = {0};
    bool ok = stage_folder(&done->outcome, error) &&
              (is_split ? find_earlier_parts(self, &done->order, &earlier, error)
                        : find_earlier_data(self, place_of(json_array_get(files, 1)).filename,
                                            &done->order, &earlier, error));
    struct stat first;
    bool has_mode = ok && earlier.count && !stat(earlier.items[0], &first);
    for (size_t i = 0; ok && i < json_array_size(files); i++) {
        const char *name = place_of(json_array_get(files, i)).filename;
        ok = (text_list_add(&staged, format_text(STAGED "/%s", name)) &&
              text_list_add(&paths, is_split ? part_path(self->path, name)
                                    : i      ? data_path(self, name)
                                             : strdup(self->path))) ||
             qd_fail_memory(error);
        if (ok && has_mode)
            fchmodat(scratch_fd(), staged.items[i], first.st_mode & 0777, 0);
    }
    ok = ok && scratch_exchange(&earlier, &staged, &paths, error);
    text_list_free(&earlier);
    text_list_free(&staged);
    text_list_free(&paths);
    return ok;
}

static bool stage_file(const outcome *made, qd_error *error) {
    place whole = place_of(made->result);
    return whole.bytes == spool_source(made->blob).size
               ? folder_keep(made->blob, STAGED, error)
               : copy_out(made->blob, whole, scratch_fd(), STAGED, error);
}

/* A split GGUF is written as several files beside OUT. */
static bool has_parts(const output *self, const outcome *made) {
    return !self->is_family && is(made->format, "gguf") && json_object_get(made->result, "files");
}

static bool write_to(const output *self, const job *done, qd_error *error) {
    const outcome *made = &done->outcome;
    bool has_data =
        !self->is_family && is(made->format, "onnx") && json_object_get(made->result, "files");
    if (has_data || has_parts(self, made))
        return move_several(self, done, error) || blame(self, error);
    mode_t mask = umask(0);
    umask(mask);
    mode_t fresh = (self->kind == TO_FOLDER ? 0777 : 0666) & ~mask;
    bool ok = self->kind == TO_FOLDER ? stage_folder(made, error) : stage_file(made, error);
    /* This fails on a file system that has no modes, which is no reason to lose the result. */
    fchmodat(scratch_fd(), STAGED, self->exists ? self->earlier.st_mode & 0777 : fresh, 0);
    return (ok && scratch_move_out(STAGED, self->path, error)) || blame(self, error);
}

/* A result with companions is a tar, whose name has the model's stem. */
static char *own_path(const char *folder, const outcome *made) {
    const char *name = place_of(made->result).filename;
    char *own = json_object_get(made->result, "files")
                    ? format_text("%.*s.%s", (int)(strrchr(name, '.') - name), name, made->format)
                    : strdup(name);
    char *path = own ? path_in(folder, own) : NULL;
    free(own);
    return path;
}

/* Only now is the file's name known. A new folder is filled first, and then appears. */
static bool write_into(const output *self, const job *done, qd_error *error) {
    char fresh[PATH_MAX];
    snprintf(fresh, sizeof fresh, "%s/" FILLED, scratch_path());
    if (!self->exists && mkdir(fresh, 0777))
        return qd_fail_errno(error, "make a folder") || blame(self, error);
    char *path = allocated(own_path(self->exists ? self->path : fresh, &done->outcome), error);
    output file = {.kind = TO_FILE, .given = path, .is_split = self->is_split};
    bool ok = path && locate(&file, error) && output_check(&file, &done->order, error) &&
              write_to(&file, done, error) &&
              (self->exists || scratch_move_out(FILLED, self->path, error) || blame(self, error));
    free(path);
    return ok;
}

char *output_write(const output *self, const job *done, qd_error *error) {
    const outcome *made = &done->outcome;
    if (!(self->kind == INTO_FOLDER ? write_into : write_to)(self, done, error))
        return NULL;
    char *path = self->kind == INTO_FOLDER ? own_path(self->given, made) : strdup(self->given);
    if (!path || !has_parts(self, made))
        return allocated(path, error);
    const json_t *first = json_array_get(json_object_get(made->result, "files"), 0);
    char *part = allocated(part_path(path, place_of(first).filename), error);
    free(path);
    return part;
}
