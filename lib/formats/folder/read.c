#include "formats/folder/read.h"

#include <stdio.h>

#include "core/warnings.h"
#include "formats/folder/companions.h"

typedef struct folder {
    qd_checkpoint *checkpoint;
    const qd_file_reader *reader;
    const qd_file *files;
    size_t count;
    const char **names;
    bool *wanted;
    json_t *companions, *places; /* the second from a name to the first file that has it */
} folder;

/* An upload has only its base name. */
static size_t place_of(const folder *f, const char *name) {
    const json_t *place = json_object_get(f->places, name);
    place = place ? place : json_object_get(f->places, qd_base_name(name));
    return place ? (size_t)json_integer_value(place) : f->count;
}

/* Beside a config, the files are a model's folder, sent whole. Otherwise each was meant. */
static bool choose(folder *f, qd_error *error) {
    for (size_t i = f->count; i-- > 0;) {
        f->names[i] = f->files[i].name;
        if (json_object_set_new_nocheck(f->places, f->names[i], json_integer((json_int_t)i)))
            return qd_fail_memory(error);
    }
    bool is_model = place_of(f, QD_CONFIG_NAME) < f->count;
    if (is_model && qd_folder_choose(f->names, f->count, f->wanted, error))
        return true;
    memset(f->wanted, true, f->count);
    return !is_model || qd_error_is(error, QD_EMPTY_INPUT);
}

static bool add_companions(folder *f, qd_error *error) {
    /* Any name can promise 99,999 parts, so those are listed only for the one model chosen. */
    bool all_wanted = !memchr(f->wanted, false, f->count);
    for (size_t i = 0; i < f->count; i++) {
        bool adds_nothing = all_wanted ? qd_name_matches(QD_SPLIT_GGUF, qd_base_name(f->names[i]))
                                       : !f->wanted[i] || qd_is_later_part(f->names[i]);
        if (!adds_nothing && !qd_list_companions(&f->files[i], f->companions, error))
            return false;
    }
    const char *name;
    json_t *tensors;
    json_object_foreach (f->companions, name, tensors) {
        size_t place = place_of(f, name);
        if (place < f->count)
            f->wanted[place] = true;
        else if (json_array_size(tensors)) /* a GGUF's header says itself which parts it needs */
            return qd_fail(error, QD_MALFORMED_FILE,
                           "the shard '%.200s', which the index names, is missing", name);
    }
    return true;
}

static bool add_extra(qd_checkpoint *checkpoint, const qd_file *file, qd_error *error) {
    if (file->source.size > QD_MAX_EXTRA_BYTES)
        return qd_fail(error, QD_TOO_LARGE, "file '%s' may take %d MiB", file->name,
                       QD_MAX_EXTRA_BYTES >> 20);
    if (qd_checkpoint_extra(checkpoint, file->name))
        return qd_fail(error, QD_MALFORMED_FILE, "there are two files called '%s'", file->name);
    const char *name = qd_checkpoint_copy(checkpoint, file->name, strlen(file->name) + 1, error);
    qd_file *extra = name ? qd_list_extend(&checkpoint->extras, 1, sizeof *extra, error) : NULL;
    if (extra)
        *extra = (qd_file){name, file->source};
    return extra != NULL;
}

static bool take_file(const folder *f, size_t index, qd_hints hints, qd_error *error) {
    const qd_file *file = &f->files[index];
    uint8_t head[QD_HEAD_BYTES];
    if (!qd_read_head(&file->source, head, error))
        return qd_blame(error, "file", file->name);
    bool holds_weights = f->reader->holds_weights(head);
    if (!f->wanted[index])
        return !holds_weights ||
               qd_warn(&f->checkpoint->warnings, QD_SKIPPED_OBJECT, NULL, error,
                       "the file '%.200s' is not among the model's weights, and was left out",
                       file->name);
    if (!holds_weights && qd_name_matches(QD_INDEX, file->name))
        return true;
    if (!holds_weights && f->count > 1 && qd_is_extra(file->name))
        return add_extra(f->checkpoint, file, error);
    /* Among several, a tensor without a name takes its file's. */
    char stem[256];
    const char *dot = strrchr(file->name, '.');
    snprintf(stem, sizeof stem, "%.*s", dot ? (int)(dot - file->name) : -1, file->name);
    hints.name = f->count > 1 ? stem : "tensor";
    return f->reader->read(f->checkpoint, file, &hints, error) ||
           qd_blame(error, "file", file->name);
}

static bool check_shards(const folder *f, qd_error *error) {
    const char *shard;
    json_t *tensors, *tensor;
    size_t i;
    json_object_foreach (f->companions, shard, tensors)
        json_array_foreach (tensors, i, tensor)
            if (!qd_tensor_named(f->checkpoint, json_string_value(tensor)))
                return qd_fail(error, QD_MALFORMED_FILE,
                               "the index puts tensor '%.200s' in '%.200s', which does not hold it",
                               json_string_value(tensor), shard);
    return true;
}

static int by_name(const void *left, const void *right) {
    return strcmp(((const qd_file *)left)->name, ((const qd_file *)right)->name);
}

bool qd_read_folder(qd_checkpoint *checkpoint, const qd_file *files, size_t count,
                    const qd_hints *hints, const qd_file_reader *reader, qd_error *error) {
    qd_file *ordered = qd_allocate(count, sizeof *ordered, error);
    folder f = {checkpoint,
                reader,
                ordered,
                count,
                qd_allocate(count, sizeof *f.names, error),
                qd_allocate(count, sizeof *f.wanted, error),
                json_object(),
                json_object()};
    bool ok = ordered && f.names && f.wanted, described = false;
    for (size_t i = 0; ok && i < count; i++) {
        ordered[i] = files[i];
        described |= qd_name_matches(QD_CONFIG_NAME, files[i].name) ||
                     qd_name_matches(QD_INDEX, files[i].name);
    }
    if (described) /* a model gives one result, in whatever order its files were listed */
        qsort(ordered, count, sizeof *ordered, by_name);
    ok = ok && choose(&f, error) && add_companions(&f, error);
    for (size_t i = 0; ok && i < count; i++)
        ok = take_file(&f, i, *hints, error);
    ok = ok && check_shards(&f, error);
    json_decref(f.companions);
    json_decref(f.places);
    free(f.wanted);
    free(f.names);
    free(ordered);
    return ok;
}
