#include "plan/family/archive.h"

#include "formats/archive/tar.h"
#include "plan/family/card.h"

/* ---- Members ---- */

static bool add_file(qd_image *image, char *name, uint64_t bytes, qd_error *error) {
    if (!qd_arena_own(&image->names, name, free, error))
        return false;
    if (strlen(name) > QD_TAR_NAME_BYTES)
        return qd_fail(error, QD_INVALID_OPTION,
                       "the path '%.200s' is over the %d bytes that a tar holds; give a shorter "
                       "`name`",
                       name, QD_TAR_NAME_BYTES);
    if (!qd_tar_begin(image, name, error))
        return false;
    qd_image_reserve(image, bytes);
    return qd_tar_end(image, error);
}

/* The parts of a GGUF keep their numbers, and any other files of one member get a folder. */
static char *path_of(const qd_plan *member, const qd_result_file *file, qd_error *error) {
    if (!file)
        return qd_format(error, "%s.%s", member->name, member->format->extension);
    return member->format->splits ? qd_format(error, "%s%s", member->name, strchr(file->name, '-'))
                                  : qd_format(error, "%s/%s", member->name, file->name);
}

/* A GGUF's header holds the whole tokenizer, so it is made again when its turn comes. Not every
 * writer can be run twice. */
static bool remakes_header(const qd_plan *member) { return member->format == &qd_gguf_target; }

bool qd_archive_member(qd_plan *family, size_t index, qd_error *error) {
    qd_member_info *info = (qd_member_info *)family->members.items + index;
    qd_plan *member = qd_member_at(family, index);
    if (!*member->name)
        qd_options_result_name(member->options, "model", member->name);
    info->name = member->name;
    info->first_file = family->image.files.count;
    info->files = QD_MAX(member->image.files.count, 1);
    for (size_t i = 0; i < info->files; i++) {
        const qd_result_file *file = qd_plan_file(member, i);
        uint64_t bytes = file ? file->bytes : member->image.bytes;
        info->bytes += bytes;
        if (!add_file(&family->image, path_of(member, file, error), bytes, error))
            return false;
    }
    if (remakes_header(member))
        qd_image_drop_literals(&member->image);
    return true;
}

/* What lies between a member's own files is the frame of its own tar. */
static bool write_to_member(const qd_sink *sink, uint64_t offset, const void *data, size_t bytes,
                            qd_error *error) {
    const qd_member_sink *self = sink->context;
    for (size_t i = 0; i < self->count; i++) {
        uint64_t start = self->own ? self->own[i].offset : 0;
        if (offset >= start && offset - start < self->placed[i].bytes)
            return qd_sink_write(self->outer, self->placed[i].offset + (offset - start), data,
                                 bytes, error);
    }
    return true;
}

bool qd_open_member_sink(qd_member_sink *self, const qd_plan *family, size_t index,
                         const qd_sink *outer, qd_error *error) {
    const qd_member_info *info = qd_plan_member(family, index);
    const qd_plan *member = info->plan;
    *self = (qd_member_sink){{.write = write_to_member, .context = self, .fd = -1},
                             outer,
                             qd_plan_file(member, 0),
                             qd_plan_file(family, info->first_file),
                             info->files};
    if (!remakes_header(member))
        return qd_write_literals(&member->image, &self->sink, error);
    qd_image image = {0};
    bool ok = member->format->write(&member->contents, &image, error) &&
              qd_write_literals(&image, &self->sink, error);
    assert(!ok || image.bytes == member->image.bytes);
    qd_image_free(&image);
    return ok;
}

/* ---- The card ---- */

/* Their places are fixed before the losses are known, so white space fills what a page leaves of
 * its room. The card's table has columns of fixed width, and leaves none. */
static const struct {
    const char *name;
    qd_page *print;
    size_t slack;
} pages[] = {{QD_FAMILY_CARD, qd_print_card, 0}, {QD_FAMILY_CHART, qd_print_chart, 2048}};

static size_t count_pages(const qd_plan *family) { return qd_has_losses(family) ? 2 : 1; }

/* With at least `room` bytes. The caller frees the text, after a failure too. */
static bool render(const qd_plan *family, size_t page, size_t room, char **text, size_t *bytes,
                   qd_error *error) {
    FILE *out = open_memstream(text, bytes);
    if (!out)
        return qd_fail_memory(error);
    locale_t callers = uselocale(qd_c_locale());
    pages[page].print(out, family);
    uselocale(callers);
    for (long at = ftell(out); at >= 0 && (size_t)at < room; at++)
        fputc((size_t)at + 1 == room ? '\n' : ' ', out);
    bool is_whole = !ferror(out);
    return (!fclose(out) && is_whole) || qd_fail_memory(error);
}

bool qd_close_archive(qd_plan *family, qd_error *error) {
    bool ok = true;
    for (size_t page = 0; ok && page < count_pages(family); page++) {
        char *text = NULL;
        size_t bytes = 0;
        ok = render(family, page, 0, &text, &bytes, error) &&
             add_file(&family->image, strdup(pages[page].name), bytes + pages[page].slack, error);
        free(text);
    }
    if (ok && !*family->name)
        qd_options_result_name(family->options, qd_family_title(family).text, family->name);
    return ok && qd_tar_close(&family->image, error);
}

bool qd_write_card(const qd_plan *family, const qd_sink *sink, qd_error *error) {
    size_t count = count_pages(family);
    bool ok = true;
    for (size_t page = 0; ok && page < count; page++) {
        const qd_result_file *file = qd_plan_file(family, family->image.files.count - count + page);
        char *text = NULL;
        size_t bytes = 0;
        ok = render(family, page, file->bytes, &text, &bytes, error) &&
             (bytes == file->bytes ||
              qd_fail(error, QD_IO_ERROR, "%s has outgrown its room", file->name)) &&
             qd_sink_write(sink, file->offset, text, bytes, error);
        free(text);
    }
    return ok;
}
