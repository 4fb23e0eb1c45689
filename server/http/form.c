#include "http/form.h"

enum { PARSER_BYTES = 128 << 10, MOST_FIELD_BYTES = 4 << 20, MOST_NAME = 256 };

struct form {
    struct MHD_PostProcessor *parser;
    order *target;
    uint64_t length;
    qd_error error;
    bool failed;

    /* The part that is arriving. */
    bool in_part;
    char name[MOST_NAME], filename[MOST_NAME];
    uint64_t part_bytes;
    spool *file; /* or, if NULL, */
    char *text;
};

static char *base_name(char *path) { return strrchr(path, '/') ? strrchr(path, '/') + 1 : path; }

static void drop_start(char *name, const char *kept) { memmove(name, kept, strlen(kept) + 1); }

/* Whether the names, as they are, are those of a model's folder with weights at its top. */
static bool is_model(const file_set *files) {
    const char *names[MOST_FILES];
    bool wanted[MOST_FILES];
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
    char top[MOST_NAME] = "";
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
                       "a multipart part has no name, or one without quotes; write name=\"file\"");
    self->in_part = true;
    self->part_bytes = 0;
    snprintf(self->name, sizeof self->name, "%s", name);
    snprintf(self->filename, sizeof self->filename, "%s", filename);
    for (role r = 0; r < ROLE_COUNT; r++) {
        if (!is(name, role_names[r]) || (r != INPUT && !*filename))
            continue;
        /* The option of that name shows that the file is there, and is checked like any other. */
        if (r != INPUT && !qd_options_set(self->target->options, name, UPLOADED, &self->error))
            return false;
        char path[MOST_NAME];
        snprintf(path, sizeof path, "%s", self->filename);
        for (char *at = path; (at = strchr(at, '\\'));)
            *at = '/';
        if (!*base_name(path))
            snprintf(path, sizeof path, "%s", role_names[r]);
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
    if (self->part_bytes > MOST_FIELD_BYTES)
        return qd_fail(&self->error, *self->filename ? QD_INVALID_OPTION : QD_TOO_LARGE,
                       "the field `%s` is over %d MiB; a file goes in the field `file`", self->name,
                       MOST_FIELD_BYTES >> 20);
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
    form *self = allocated(calloc(1, sizeof *self), error);
    if (!self)
        return NULL;
    self->target = target;
    self->length = length;
    self->parser = MHD_create_post_processor(connection, PARSER_BYTES, take_piece, self);
    if (self->parser)
        return self;
    free(self);
    qd_fail(error, QD_MALFORMED_FILE,
            "the Content-Type is multipart/form-data, but has no boundary");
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
    for (role r = 0; r < ROLE_COUNT; r++)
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
