#include "http/form.h"

#include "http/headers.h"

/* libmicrohttpd wants room for a few boundaries. */
enum { PARSER_BYTES = 4 * MAX_BOUNDARY, MAX_FIELD_BYTES = 4 << 20, MAX_NAME = 256 };

struct form {
    struct MHD_PostProcessor *parser;
    order *target;
    uint64_t length;
    qd_error error;
    bool failed;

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

/* Clients may send any path as a file's name. The files of a model's folder keep theirs from the
 * outermost config on, and every other file keeps its base name. */
static void shorten_names(file_set *files) {
    char top[MAX_NAME] = "";
    size_t length = SIZE_MAX;
    for (size_t i = 0; i < files->count; i++) {
        char *name = files->items[i].name, *base = base_name(name);
        if ((is(base, "config.json") || is(base, "adapter_config.json") ||
             is(base, QD_LEFT_OUT_NAME)) &&
            (size_t)(base - name) < length) {
            length = (size_t)(base - name);
            memcpy(top, name, length);
        }
    }
    for (size_t i = 0; i < files->count; i++) {
        char *name = files->items[i].name;
        bool inside = length != SIZE_MAX && !strncmp(name, top, length);
        drop_start(name, inside ? name + length : base_name(name));
    }
    bool keeps_paths = length == SIZE_MAX || is_model(files);
    for (size_t i = 0; !keeps_paths && i < files->count; i++)
        drop_start(files->items[i].name, base_name(files->items[i].name));
}

static bool end_part(form *self) {
    bool ok = true;
    if (self->in_part && !self->file) {
        const char *text = self->text ? self->text : "";
        ok = strlen(text) == self->part_bytes
                 ? qd_options_set(self->target->options, self->name, text, &self->error)
                 : qd_fail(&self->error, QD_INVALID_OPTION,
                           "the field `%s` is not text; a file goes in the field `file`",
                           self->name);
    }
    free(self->text);
    self->text = NULL;
    self->file = NULL;
    self->in_part = false;
    return ok;
}

static bool begin_part(form *self, const char *name, const char *filename) {
    if (!*name)
        return qd_fail(&self->error, QD_MALFORMED_FILE,
                       "a multipart part has no name, or one without quotes, as .NET sends unless "
                       "they are added; write name=\"file\"");
    if (*filename && filename[strlen(filename) - 1] == '\\')
        return qd_fail(&self->error, QD_MALFORMED_FILE,
                       "the file name that begins '%.100s' has a quote behind a backslash; write "
                       "the quote as %%22, as browsers do",
                       filename);
    self->in_part = true;
    self->part_bytes = 0;
    snprintf(self->name, sizeof self->name, "%s", name);
    snprintf(self->filename, sizeof self->filename, "%s", filename);
    for (file_kind r = 0; r < FILE_KINDS; r++) {
        if (!is(name, file_kind_names[r]) || (r != INPUT && !*filename))
            continue;
        /* The option of that name shows that the file is there, and is checked like any other. */
        if (r != INPUT && !qd_options_set(self->target->options, name, UPLOADED, &self->error))
            return false;
        char path[MAX_NAME];
        snprintf(path, sizeof path, "%s", self->filename);
        for (char *at = path; (at = strchr(at, '\\'));)
            *at = '/';
        if (!*base_name(path))
            snprintf(path, sizeof path, "%s", file_kind_names[r]);
        spool *file = spool_new(self->length, &self->error);
        if (!files_add_spool(&self->target->uploads[r], path, file, &self->error))
            return false;
        self->file = file;
    }
    return true;
}

static bool add_to_part(form *self, const char *data, size_t bytes) {
    self->part_bytes += bytes;
    if (self->file)
        return spool_append(self->file, data, bytes, &self->error);
    if (self->part_bytes > MAX_FIELD_BYTES)
        return qd_fail(&self->error, *self->filename ? QD_INVALID_OPTION : QD_TOO_LARGE,
                       "the field `%s` is over %d MiB; a file goes in the field `file`", self->name,
                       MAX_FIELD_BYTES >> 20);
    char *text = allocated(realloc(self->text, self->part_bytes + 1), &self->error);
    if (!text)
        return false;
    memcpy(text + self->part_bytes - bytes, data, bytes);
    text[self->part_bytes] = '\0';
    self->text = text;
    return true;
}

static enum MHD_Result take_piece(void *context, enum MHD_ValueKind kind, const char *name,
                                  const char *filename, const char *type, const char *encoding,
                                  const char *data, uint64_t offset, size_t bytes) {
    (void)kind, (void)type, (void)encoding;
    form *self = context;
    name = name ? name : "";
    filename = filename ? filename : "";
    /* A part's first piece can be empty, and then its second is at offset 0 too. */
    bool goes_on = offset > 0 || (self->in_part && !self->part_bytes && is(name, self->name) &&
                                  is(filename, self->filename));
    self->failed = !(goes_on || (end_part(self) && begin_part(self, name, filename))) ||
                   !add_to_part(self, data, bytes);
    return self->failed ? MHD_NO : MHD_YES;
}

form *form_new(struct MHD_Connection *connection, order *target, uint64_t length, qd_error *error) {
    char *type = (char *)MHD_lookup_connection_value(connection, MHD_HEADER_KIND,
                                                     MHD_HTTP_HEADER_CONTENT_TYPE);
    form *self =
        header_mend_boundary(type, error) ? allocated(calloc(1, sizeof *self), error) : NULL;
    if (!self)
        return NULL;
    self->target = target;
    self->length = length;
    self->parser = MHD_create_post_processor(connection, PARSER_BYTES, take_piece, self);
    if (self->parser)
        return self;
    free(self);
    qd_fail_memory(error);
    return NULL;
}

static bool fail(const form *self, qd_error *error) {
    if (self->failed)
        *error = self->error;
    else
        qd_fail(error, QD_MALFORMED_FILE, "the multipart body is malformed or cut short");
    return false;
}

bool form_feed(form *self, const char *data, size_t bytes, qd_error *error) {
    return MHD_post_process(self->parser, data, bytes) == MHD_YES || fail(self, error);
}

bool form_finish(form *self, qd_error *error) {
    bool whole = MHD_destroy_post_processor(self->parser) == MHD_YES;
    self->parser = NULL;
    self->failed |= whole && !end_part(self);
    for (file_kind r = 0; r < FILE_KINDS; r++)
        shorten_names(&self->target->uploads[r]);
    return whole && !self->failed ? order_settle_files(self->target, error) : fail(self, error);
}

void form_free(form *self) {
    if (!self)
        return;
    if (self->parser)
        MHD_destroy_post_processor(self->parser);
    free(self->text);
    free(self);
}
