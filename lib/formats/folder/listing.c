#include "formats/folder/listing.h"

enum { MAX_LISTED = 250000 /* more than a reference lists */ };

static bool add(qd_listing *listing, qd_file file, bool absent, qd_error *error) {
    json_int_t place = (json_int_t)listing->files.count;
    qd_listed *added = qd_list_extend(&listing->files, 1, sizeof *added, error);
    if (!added)
        return false;
    *added = (qd_listed){.file = file, .kind = qd_kind_of_file(file.name), .absent = absent};
    return absent || qd_listing_find(listing, file.name) ||
           !json_object_set_new_nocheck(listing->places, file.name, json_integer(place)) ||
           qd_fail_memory(error);
}

static bool add_absent(qd_listing *listing, const qd_file *file, qd_error *error) {
    json_t *object = qd_read_object(file, error), *names = json_object_get(object, "files"), *name;
    bool ok = object && (json_is_array(names) ||
                         qd_fail(error, QD_MALFORMED_FILE, "%s has no list `files`", file->name));
    ok = ok && (!json_array_append(listing->absent, names) || qd_fail_memory(error));
    if (ok && listing->files.count + json_array_size(names) > MAX_LISTED)
        ok = qd_fail(error, QD_TOO_LARGE, "%s may name %d files", file->name, MAX_LISTED);
    size_t i;
    json_array_foreach (names, i, name)
        if (ok && json_is_string(name))
            ok = add(listing, (qd_file){.name = json_string_value(name)}, true, error);
    json_decref(object);
    return ok;
}

bool qd_listing_fill(qd_listing *listing, const qd_file *files, size_t count, qd_error *error) {
    *listing = (qd_listing){.places = json_object(), .absent = json_array()};
    bool ok = true;
    for (const qd_file *file = files; ok && file < files + count; file++) {
        bool lists = !strcmp(file->name, QD_LEFT_OUT_NAME) && qd_can_read(file);
        ok = lists ? add_absent(listing, file, error) : add(listing, *file, false, error);
    }
    return ok;
}

void qd_listing_free(qd_listing *listing) {
    free(listing->files.items);
    json_decref(listing->places);
    json_decref(listing->absent);
}

qd_listed *qd_listing_find(const qd_listing *listing, const char *name) {
    const json_t *place = json_object_get(listing->places, name);
    return place ? (qd_listed *)listing->files.items + json_integer_value(place) : NULL;
}
