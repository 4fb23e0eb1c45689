/* The files of a folder that a reference names, down into its subfolders. */
#include "references/kind.h"

/* A subfolder past these limits is left out, so that a data set beside a model costs little. */
enum { MAX_SUBFOLDERS = 64, MAX_SUBFOLDER_PAGES = 2 };

bool listing_add(listing *self, const char *name, const char *ending, uint64_t size,
                 qd_error *error) {
    if (self->count == self->room) {
        size_t room = 2 * self->room + 16;
        qd_file *items = allocated(reallocarray(self->items, room, sizeof *items), error);
        if (!items)
            return false;
        self->items = items;
        self->room = room;
    }
    char *whole = allocated(format_text("%s%s", name, ending), error);
    if (whole)
        self->items[self->count++] = (qd_file){whole, {.size = size}};
    return whole != NULL;
}

bool listing_has(const listing *self, const char *name) {
    for (size_t i = 0; i < self->count; i++)
        if (is(name, self->items[i].name))
            return true;
    return false;
}

void listing_free(listing *self) {
    for (size_t i = 0; i < self->count; i++)
        free((char *)self->items[i].name);
    free(self->items);
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const qd_file *)a)->name, ((const qd_file *)b)->name);
}

static void sort(listing *self) {
    if (self->count)
        qsort(self->items, self->count, sizeof *self->items, by_name);
}

bool listing_of_subfolder(listing *self, reference *from, const char *subfolder, int max_pages,
                          qd_error *error) {
    char *top = from->folder;
    from->folder = allocated(format_text("%s%s", top, subfolder), error);
    bool ok = from->folder && from->kind->list(from, max_pages, self, error);
    free(from->folder);
    from->folder = top;
    sort(self);
    return ok;
}

static bool enter(listing *self, reference *from, const char *subfolder, qd_error *error) {
    listing inner = {0};
    bool ok = listing_of_subfolder(&inner, from, subfolder, MAX_SUBFOLDER_PAGES, error);
    for (size_t i = 0; ok && i < inner.count; i++)
        ok = listing_add(self, subfolder, inner.items[i].name, inner.items[i].source.size, error);
    listing_free(&inner);
    return ok;
}

static bool is_worth_entering(const qd_file *file) {
    size_t length = strlen(file->name);
    return length && file->name[length - 1] == '/' && file->source.size != UNKNOWN_SIZE &&
           qd_folder_enters(file->name);
}

bool listing_gather(listing *self, reference *from, qd_error *error) {
    listing found = {0};
    bool ok = listing_of_subfolder(&found, from, "", MAX_PAGES, error);
    for (size_t i = 0, entered = 0; ok && i < found.count; i++) {
        qd_file file = found.items[i];
        bool enters = is_worth_entering(&file) && entered++ < MAX_SUBFOLDERS;
        if (!enters || !enter(&found, from, file.name, error))
            ok = (!enters || qd_error_is(error, QD_TOO_LARGE)) &&
                 listing_add(self, file.name, "", file.source.size, error);
    }
    listing_free(&found);
    sort(self);
    return ok;
}
