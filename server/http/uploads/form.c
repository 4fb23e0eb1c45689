#include "http/uploads/form.h"

#include "http/uploads/multipart.h"
#include "jobs/work/judged.h"

enum { MAX_FIELD_BYTES = 4 << 20, MAX_NAME = 256 };

struct form {
    multipart *parser;
    order *target;
    uint64_t length;

    /* The part that is arriving. */
    bool in_part;
    char name[MAX_NAME], filename[MAX_NAME];
    uint64_t part_bytes;
    spool *file; /* or, if NULL, */
    char *text;
};

static char *base_name(char *path) { return strrchr(path, '/') ? strrchr(path, '/') + 1 : path; }

static void drop_start(char *name, const char *kept) { memmove(name, kept, strlen(kept) + 1); }

/* Whether the names, as they are, are those of a model's folder with weights at its top. */
static bool is_model(const file_set *files) {
    const char *names[MAX_FILES];
    bool wanted[MAX_FILES];
    qd_error why;
    for (size_t i = 0; i < files->count; i++) {
        names[i] = files->items[i].name;
        if (is(names[i], QD_LEFT_OUT_NAME) || strstr(names[i], "/config.json"))
            return true;
    }
    return qd_folder_choose(names, files->count, wanted, &why) ||
           !qd_error_is(&why, QD_EMPTY_INPUT);
}

/* Gives the path of the outermost config's folder, and returns its length; or SIZE_MAX. */
static size_t find_top(const file_set *files, char top[MAX_NAME]) {
    size_t length = SIZE_MAX;
    for (size_t i = 0; i < files->count; i++) {
        char *name = files->items[i].name, *base = base_name(name);
        if ((is(base, "config.json") || is(base, "adapter_config.json") ||
             is(base, QD_LEFT_OUT_NAME)) &&
            (size_t)(base - name) < length) {
            length = (size_t)(base - name);
            snprintf(top, MAX_NAME, "%.*s", (int)length, name);
        }
    }
    return length;
}

/* Several loose tensors have no one name, and a part without a file's name has the field's. */
static bool name_after_uploads(order *o, file_kind r, qd_error *error) {
    const file_set *files = &o->uploads[r];
    char top[MAX_NAME];
    if (find_top(files, top) != SIZE_MAX)
        return order_name_after(o, top, error);
    const char *first = files->count ? files->items->name : file_kind_names[r];
    return is(first, file_kind_names[r]) || (files->count > 1 && !strstr(first, "-of-")) ||
           order_name_after(o, first, error);
}

/* Clients may send any path as a file's name. The files of a model's folder keep theirs from the
 * outermost config on, and every other file keeps its base name. */
static void shorten_names(file_set *files) {
    char top[MAX_NAME] = "";
    size_t length = find_top(files, top);
    for (size_t i = 0; i < files->count; i++) {
        char *name = files->items[i].name;
        bool inside = length != SIZE_MAX && !strncmp(name, top, length);
        drop_start(name, inside ? name + length : base_name(name));
    }
    bool keeps_paths = length == SIZE_MAX || is_model(files);
    for (size_t i = 0; !keeps_paths && i < files->count; i++)
        drop_start(files->items[i].name, base_name(files->items[i].name));
}

static bool end_part(form *self, qd_error *error) {
    bool ok = true;
    if (self->in_part && !self->file) {
        const char *text = self->text ? self->text : "";
        ok = strlen(text) == self->part_bytes
                 ? qd_options_set(self->target->options, self->name, text, error)
                 : qd_fail(error, QD_INVALID_OPTION,
                           "the field `%s` is not text; a file goes in the field `file`",
                           self->name);
    }
    free(self->text);
    self->text = NULL;
    self->file = NULL;
    self->in_part = false;
    return ok;
}

static bool begin_part(void *context, const char *name, const char *filename, qd_error *error) {
    form *self = context;
    if (!end_part(self, error))
        return false;
    if (!*name)
        return qd_fail(error, QD_MALFORMED_FILE,
                       "a multipart part has no name; a file goes in the field `file`");
    self->in_part = true;
    self->part_bytes = 0;
    snprintf(self->name, sizeof self->name, "%s", name);
    snprintf(self->filename, sizeof self->filename, "%s", filename);
    for (file_kind r = 0; r < FILE_KINDS; r++) {
        if (!is(name, file_kind_names[r]) || (r != INPUT && !*filename))
            continue;
        /* The option of that name shows that the file is there, and is checked like any other. */
        if (r != INPUT && !qd_options_set(self->target->options, name, UPLOADED, error))
            return false;
        char path[MAX_NAME];
        snprintf(path, sizeof path, "%s", self->filename);
        for (char *at = path; (at = strchr(at, '\\'));)
            *at = '/';
        if (!*base_name(path))
            snprintf(path, sizeof path, "%s", file_kind_names[r]);
        spool *file = spool_new(self->length, error);
        if (!files_add_spool(&self->target->uploads[r], path, file, error))
            return false;
        self->file = file;
    }
    return true;
}

static bool add_to_part(void *context, const char *data, size_t bytes, qd_error *error) {
    form *self = context;
    self->part_bytes += bytes;
    if (self->file)
        return spool_append(self->file, data, bytes, error);
    if (self->part_bytes > MAX_FIELD_BYTES)
        return qd_fail(error, *self->filename ? QD_INVALID_OPTION : QD_TOO_LARGE,
                       "the field `%s` is over %d MiB; a file goes in the field `file`", self->name,
                       MAX_FIELD_BYTES >> 20);
    char *text = allocated(realloc(self->text, self->part_bytes + 1), error);
    if (!text)
        return false;
    memcpy(text + self->part_bytes - bytes, data, bytes);
    text[self->part_bytes] = '\0';
    self->text = text;
    return true;
}

form *form_new(struct MHD_Connection *connection, order *target, uint64_t length, qd_error *error) {
    form *self = allocated(calloc(1, sizeof *self), error);
    if (!self)
        return NULL;
    self->target = target;
    self->length = length;
    self->parser = multipart_new(
        MHD_lookup_connection_value(connection, MHD_HEADER_KIND, MHD_HTTP_HEADER_CONTENT_TYPE),
        (part_reader){begin_part, add_to_part, self}, error);
    if (self->parser)
        return self;
    free(self);
    return NULL;
}

bool form_feed(form *self, const char *data, size_t bytes, qd_error *error) {
    return multipart_feed(self->parser, data, bytes, error);
}

bool form_finish(form *self, qd_error *error) {
    if (!multipart_finish(self->parser, error) || !end_part(self, error))
        return false;
    order *o = self->target;
    if (!name_after_uploads(o, ADAPTER, error) || !order_name_after_references(o, error) ||
        !name_after_uploads(o, INPUT, error))
        return false;
    for (file_kind r = 0; r < FILE_KINDS; r++)
        if (r != QUANTIZED || !judged_are_several(&o->uploads[r]))
            shorten_names(&o->uploads[r]);
    return order_settle_files(o, error);
}

void form_free(form *self) {
    if (!self)
        return;
    multipart_free(self->parser);
    free(self->text);
    free(self);
}
