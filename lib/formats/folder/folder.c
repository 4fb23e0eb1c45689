/* A shard index is JSON whose "weight_map" gives the file of each tensor, relative to the index. */
#include "formats/folder/folder.h"

#include <fnmatch.h>
#include <stdio.h>

#include "core/warnings.h"

#define INDEX "*.index.json"
#define PART "-[0-9][0-9][0-9][0-9][0-9]"
#define SPLIT_GGUF "*" PART "-of" PART ".gguf"
#define SPLIT_SUFFIX "00001-of-00002.gguf"
#define PORTABLE "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-"

enum {
    MAX_EXTRA_BYTES = 64 << 20, /* twice the largest tokenizer.json */
    MAX_EXTRA_NAME = 99,        /* what one tar header holds */
};

/* Hidden files, such as macOS's ._ twins, and those of other folders never match. */
static bool matches(const char *glob, const char *name) {
    return !fnmatch(glob, name, FNM_PERIOD | FNM_PATHNAME);
}

const char *qd_base_name(const char *path) {
    return strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
}

/* These are carried into results, and so into headers and file names. */
static bool is_extra(const char *name) {
    static const char *const globs[] = {QD_CONFIG_NAME,
                                        "generation_config.json",
                                        "*processor_config.json",
                                        "tokenizer*.json",
                                        "special_tokens_map.json",
                                        "added_tokens.json",
                                        "normalizer.json",
                                        "vocab.json",
                                        "vocab.txt",
                                        "merges.txt",
                                        "*.model",
                                        "*.tiktoken",
                                        "chat_template.j*",
                                        "configuration_*.py",
                                        "modeling_*.py",
                                        "tokenization_*.py",
                                        "LICENSE*"};
    for (size_t i = 0; i < QD_COUNT(globs); i++)
        if (matches(globs[i], name))
            return !name[strspn(name, PORTABLE)] && strlen(name) <= MAX_EXTRA_NAME;
    return false;
}

static bool is_later_part(const char *name) {
    return matches(SPLIT_GGUF, name) && !matches("*-00001-of" PART ".gguf", name);
}

/* Folders often hold the same weights twice. The first kind that is there wins. */
static const struct {
    const char *glob;
    bool alone; /* two of these are two models */
} weights[] = {
    {"model.safetensors", true},
    {"model.safetensors.index.json", true},
    {"*.safetensors.index.json", true},
    {"*.safetensors", false},
    {"pytorch_model.bin.index.json", true},
    {"pytorch_model*.bin", false},
    {"*.gguf", true},
    {"*.np[yz]", false},
    {"*.pt", true},
    {"*.pth", true},
    {"*.ckpt", true},
};

bool qd_folder_choose(const char *const *names, size_t count, bool *wanted, qd_error *error) {
    const char *found = NULL;
    for (size_t i = 0; i < count; i++)
        wanted[i] = is_extra(names[i]);
    for (size_t kind = 0; !found && kind < QD_COUNT(weights); kind++) {
        for (size_t i = 0; i < count; i++) {
            if (!matches(weights[kind].glob, names[i]) || is_later_part(names[i]))
                continue;
            if (found && weights[kind].alone)
                return qd_fail(
                    error, QD_UNSUPPORTED_MODEL,
                    "the folder holds several models, such as '%.150s' and '%.150s'; name one file",
                    found, names[i]);
            found = names[i];
            wanted[i] = true;
        }
    }
    return found || qd_fail(error, QD_EMPTY_INPUT,
                            "the folder holds no safetensors, PyTorch, GGUF or NumPy weights");
}

/* ---- Companions ---- */

static json_t *read_object(const qd_file *file, qd_error *error) {
    json_t *json = NULL;
    if (file->source.size > MAX_EXTRA_BYTES)
        qd_fail(error, QD_TOO_LARGE, "it may take %d MiB", MAX_EXTRA_BYTES >> 20);
    else
        json = qd_read_json(&file->source, 0, file->source.size, JSON_ALLOW_NUL, error);
    if (json_is_object(json))
        return json;
    if (json || qd_error_is(error, QD_INVALID_JSON))
        qd_fail(error, QD_MALFORMED_FILE, "it is not a JSON object%s%s", json ? "" : ": ",
                json ? "" : error->detail);
    json_decref(json);
    qd_blame(error, "file", file->name);
    return NULL;
}

static bool stays_inside(const char *path) {
    for (const char *step = path;; step += strcspn(step, "/\\") + 1) {
        size_t length = strcspn(step, "/\\");
        if (length == 0 || (length == 2 && !memcmp(step, "..", 2)))
            return false;
        if (!step[length])
            return true;
    }
}

/* Both fill an object from each companion's name to a list of the tensors that it must hold. */

static bool list_shards(const qd_file *file, json_t *companions, qd_error *error) {
    json_t *index = read_object(file, error), *map = json_object_get(index, "weight_map"), *value;
    bool ok = index && (json_object_size(map) ||
                        qd_fail(error, QD_MALFORMED_FILE, "the index '%.200s' has no weight_map",
                                file->name));
    const char *tensor;
    json_object_foreach (map, tensor, value) {
        const char *shard = json_is_string(value) ? json_string_value(value) : "";
        if (ok && !stays_inside(shard))
            ok = qd_fail(error, QD_MALFORMED_FILE,
                         "the index '%.200s' names '%.200s', which is no file inside its folder",
                         file->name, shard);
        if (ok && !json_object_get(companions, shard))
            json_object_set_new(companions, shard, json_array());
        ok = ok &&
             (!json_array_append_new(json_object_get(companions, shard), json_string(tensor)) ||
              qd_fail_memory(error));
    }
    json_decref(index);
    return ok;
}

static bool list_parts(const char *name, json_t *companions, qd_error *error) {
    const char *number = name + strlen(name) - strlen(SPLIT_SUFFIX), *rest = strchr(number, '-');
    for (long part = 1; part <= strtol(rest + strlen("-of-"), NULL, 10); part++) {
        char *other = qd_format(error, "%.*s%05ld%s", (int)(number - name), name, part, rest);
        bool ok = other &&
                  (!strcmp(other, name) || !json_object_set_new(companions, other, json_array()) ||
                   qd_fail(error, QD_MALFORMED_FILE, "the name '%.200s' is not UTF-8", name));
        free(other);
        if (!ok)
            return false;
    }
    return true;
}

static bool list_companions(const qd_file *file, json_t *companions, qd_error *error) {
    const char *name = qd_base_name(file->name);
    if (!companions)
        return qd_fail_memory(error);
    return matches(INDEX, name) ? list_shards(file, companions, error)
                                : !matches(SPLIT_GGUF, name) || list_parts(name, companions, error);
}

char *qd_file_companions(const qd_file *file, qd_error *error) {
    json_t *companions = json_object(), *names = json_array(), *tensors;
    bool listed = list_companions(file, companions, error), ok = listed;
    const char *name;
    json_object_foreach (companions, name, tensors)
        ok = ok && !json_array_append_new(names, json_string(name));
    char *text = ok ? json_dumps(names, JSON_COMPACT) : NULL;
    if (listed && !text)
        qd_fail_memory(error);
    json_decref(names);
    json_decref(companions);
    return text;
}

/* ---- Reading ---- */

typedef struct folder {
    qd_checkpoint *checkpoint;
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
        bool adds_nothing = all_wanted ? matches(SPLIT_GGUF, qd_base_name(f->names[i]))
                                       : !f->wanted[i] || is_later_part(f->names[i]);
        if (!adds_nothing && !list_companions(&f->files[i], f->companions, error))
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
    if (file->source.size > MAX_EXTRA_BYTES)
        return qd_fail(error, QD_TOO_LARGE, "file '%s' may take %d MiB", file->name,
                       MAX_EXTRA_BYTES >> 20);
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
    const qd_reader *reader = qd_reader_for(head);
    bool holds_weights = reader && reader != &qd_inline_reader;
    if (!f->wanted[index])
        return !holds_weights ||
               qd_warn(&f->checkpoint->warnings, QD_SKIPPED_OBJECT, NULL, error,
                       "the file '%.200s' is not among the model's weights, and was left out",
                       file->name);
    if (!holds_weights && matches(INDEX, file->name))
        return true;
    if (!holds_weights && f->count > 1 && is_extra(file->name))
        return add_extra(f->checkpoint, file, error);
    /* Among several, a tensor without a name takes its file's. */
    char stem[256];
    const char *dot = strrchr(file->name, '.');
    snprintf(stem, sizeof stem, "%.*s", dot ? (int)(dot - file->name) : -1, file->name);
    hints.name = f->count > 1 ? stem : "tensor";
    return qd_read_file(f->checkpoint, file, &hints, error) || qd_blame(error, "file", file->name);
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
                    const qd_hints *hints, qd_error *error) {
    qd_file *ordered = qd_allocate(count, sizeof *ordered, error);
    folder f = {checkpoint,
                ordered,
                count,
                qd_allocate(count, sizeof *f.names, error),
                qd_allocate(count, sizeof *f.wanted, error),
                json_object(),
                json_object()};
    bool ok = ordered && f.names && f.wanted, described = false;
    for (size_t i = 0; ok && i < count; i++) {
        ordered[i] = files[i];
        described |= matches(QD_CONFIG_NAME, files[i].name) || matches(INDEX, files[i].name);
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

const qd_file *qd_checkpoint_extra(const qd_checkpoint *checkpoint, const char *name) {
    const qd_file *extras = checkpoint->extras.items;
    for (size_t i = 0; i < checkpoint->extras.count; i++)
        if (!strcmp(extras[i].name, name))
            return &extras[i];
    return NULL;
}

bool qd_read_extra(const qd_checkpoint *checkpoint, const char *name, json_t **object,
                   qd_error *error) {
    const qd_file *file = qd_checkpoint_extra(checkpoint, name);
    *object = file ? read_object(file, error) : NULL;
    return !file || *object;
}

bool qd_check_config(const qd_checkpoint *checkpoint, qd_error *error) {
    const qd_error *fault = &checkpoint->config_fault;
    return !fault->code || qd_fail(error, fault->code, "%s", fault->detail);
}
