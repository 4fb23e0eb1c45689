#include "formats/folder/read.h"

#include <stdio.h>

#include "core/warnings.h"
#include "formats/folder/choose.h"
#include "formats/folder/companions.h"
#include "formats/folder/left_out.h"

#define ADAPTER_ADVICE                                                                             \
    "the folder holds a LoRA adapter (PEFT) and no model; give its base model, and this folder "   \
    "as `adapter`, or merge the two with merge_and_unload()"

typedef struct folder {
    qd_checkpoint *checkpoint;
    const qd_file_reader *reader;
    const qd_hints *hints;
    qd_listing listing;
    size_t present;     /* how many of the listed files are not absent */
    bool is_model;      /* The files are a model's folder, and not each meant for its tensors. */
    json_t *companions; /* as qd_list_companions() fills it */
} folder;

/* ---- What becomes of each file ---- */

static bool holds_weights(const folder *f, const qd_listed *listed, bool *holds, qd_error *error) {
    uint8_t head[QD_HEAD_BYTES];
    if (!qd_read_head(&listed->file.source, head, error))
        return qd_blame(error, "file", listed->file.name);
    *holds = f->reader->holds_weights(head);
    return true;
}

/* Weights need no usual name, if the folder has none that has one. Otherwise `error` stays. */
static bool choose_by_content(folder *f, qd_error *error) {
    bool found = false, holds = false;
    QD_EACH_LISTED (listed, &f->listing) {
        if (listed->absent || listed->kind == QD_FILE_TRAINING ||
            !qd_name_matches("*", listed->file.name) ||
            qd_name_matches(QD_ONNX_FILE, listed->file.name))
            continue;
        if (!holds_weights(f, listed, &holds, error))
            return false;
        listed->use = holds ? QD_READ_TENSORS : QD_LEAVE_OUT;
        found |= holds;
    }
    return found;
}

/* Loose files were each sent for their tensors, unless they plainly have none. */
static bool choose_loose(folder *f, qd_error *error) {
    QD_EACH_LISTED (listed, &f->listing) {
        bool holds = false;
        const char *base = qd_base_name(listed->file.name);
        bool is_state = listed->kind == QD_FILE_TRAINING &&
                        !qd_name_matches("*.safetensors", base) &&
                        !qd_name_matches("*.np[yz]", base);
        if (listed->absent || (f->present > 1 && is_state))
            continue;
        if (!holds_weights(f, listed, &holds, error))
            return false;
        bool is_bystander =
            f->hints->in_tar && listed->kind != QD_FILE_WEIGHTS && !qd_name_matches("*.json", base);
        if (!holds && f->present > 1 && listed->kind == QD_FILE_SETTINGS)
            listed->use = QD_CARRY;
        else if (holds || f->present == 1 || !is_bystander)
            listed->use = QD_READ_TENSORS;
    }
    return true;
}

/* Beside a config, the files are a model's folder. So are files without weights that come with a
 * list of others, as the choice then explains what is wrong. */
static bool is_model(const folder *f) {
    bool has_tensors = false, has_config = false, has_training = false;
    QD_EACH_LISTED (listed, &f->listing) {
        const char *name = listed->file.name;
        has_config |= (!listed->absent && !strcmp(name, QD_CONFIG_NAME)) ||
                      !strcmp(name, QD_ADAPTER_CONFIG_NAME);
        has_tensors |= !listed->absent && listed->kind == QD_FILE_WEIGHTS;
        has_training |= listed->kind == QD_FILE_TRAINING;
    }
    bool is_partial = f->present < f->listing.files.count;
    return (f->listing.files.count > 1 && (has_config || (has_training && !has_tensors))) ||
           (is_partial && !has_tensors);
}

/* An upload may have lost its folders. NULL if there is no such file. */
static qd_listed *listed_beside(const folder *f, const char *from, const char *path) {
    qd_error unused;
    char *whole = qd_format(&unused, "%.*s%s", (int)(qd_base_name(from) - from), from, path);
    qd_listed *found = whole ? qd_listing_find(&f->listing, whole) : NULL;
    free(whole);
    found = found ? found : qd_listing_find(&f->listing, path);
    return found ? found : qd_listing_find(&f->listing, qd_base_name(path));
}

static const qd_source *source_beside(const qd_hints *hints, const char *path) {
    const qd_listed *found = listed_beside(hints->folder, hints->path, path);
    return found ? &found->file.source : NULL;
}

/* The reader itself says which of these are missing. */
static bool add_data(const folder *f, const qd_file *model, qd_error *error) {
    json_t *paths = json_object(), *unused;
    const char *path;
    bool ok = qd_list_companions(model, paths, error);
    json_object_foreach (paths, path, unused) {
        qd_listed *listed = listed_beside(f, model->name, path);
        if (listed && &listed->file != model)
            listed->use = QD_READ_DATA;
    }
    json_decref(paths);
    return ok;
}

static bool add_companions(folder *f, qd_error *error) {
    QD_EACH_LISTED (listed, &f->listing) {
        if (qd_name_matches(QD_ONNX_FILE, qd_base_name(listed->file.name))) {
            if (listed->use == QD_READ_TENSORS && f->present > 1 &&
                !add_data(f, &listed->file, error))
                return false;
            continue;
        }
        /* Any name can promise 99,999 parts, so those are listed only for the one model chosen. */
        bool adds_nothing =
            listed->use != QD_READ_TENSORS ||
            (!f->is_model && qd_name_matches(QD_SPLIT_GGUF, qd_base_name(listed->file.name)));
        if (!adds_nothing && !qd_list_companions(&listed->file, f->companions, error))
            return false;
    }
    const char *name;
    json_t *tensors;
    json_object_foreach (f->companions, name, tensors) {
        qd_listed *listed = qd_listing_find(&f->listing, name);
        if (!listed) /* An upload may have only its base name. */
            listed = qd_listing_find(&f->listing, qd_base_name(name));
        if (listed)
            listed->use = QD_READ_TENSORS;
        else if (json_array_size(tensors)) /* A GGUF's header says itself which parts it needs. */
            return qd_fail(error, QD_MALFORMED_FILE,
                           "the shard '%.200s', which the index names, is missing", name);
    }
    return true;
}

static bool choose(folder *f, qd_error *error) {
    QD_EACH_LISTED (listed, &f->listing)
        f->present += !listed->absent;
    f->is_model = is_model(f);
    if (!f->is_model)
        return choose_loose(f, error) && add_companions(f, error);
    return (qd_choose_weights(&f->listing, error) ||
            (qd_error_is(error, QD_EMPTY_INPUT) && choose_by_content(f, error)) ||
            (qd_error_is(error, QD_EMPTY_INPUT) && qd_choose_onnx(&f->listing, error))) &&
           add_companions(f, error) && qd_choose_extras(&f->listing, error);
}

/* ---- Reading ---- */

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

/* Whether the model would run otherwise without this file, or not at all. */
static bool is_needed(const folder *f, const char *name) {
    static const char *const vocabularies[] = {"*.model",    "*.model.v*", "tekken.json",
                                               "*.tiktoken", "vocab.*",    "merges.txt"};
    if (!strcmp(name, "merges.txt") && !qd_listing_find(&f->listing, "vocab.json"))
        return false;
    for (size_t i = 0; i < QD_COUNT(vocabularies); i++)
        if (qd_name_matches(vocabularies[i], name))
            return !qd_listing_find(&f->listing, "tokenizer.json");
    return strchr(name, '/') || qd_name_matches("*.json", name) ||
           qd_name_matches("*.jinja", name) || qd_name_matches("*.spm", name) ||
           qd_name_matches("*.py", name);
}

/* The writers of whole models then refuse. */
static bool note_pointer(const folder *f, const char *name, qd_error *error) {
    qd_error fault;
    qd_fail(&fault, QD_MALFORMED_FILE, "file '%s': " QD_LFS_ADVICE, name);
    if (is_needed(f, name))
        f->checkpoint->config_fault = fault;
    return qd_warn(&f->checkpoint->warnings, QD_SKIPPED_OBJECT, NULL, error, "left out %s",
                   fault.detail);
}

static void note_absent(const folder *f) {
    QD_EACH_LISTED (listed, &f->listing) {
        const char *name = listed->file.name;
        if (f->is_model && listed->absent && listed->kind == QD_FILE_SETTINGS &&
            !qd_listing_find(&f->listing, name) && is_needed(f, name))
            qd_fail(&f->checkpoint->config_fault, QD_MALFORMED_FILE,
                    "the model needs its '%s', which could not be read or was not sent", name);
    }
}

static bool carry(const folder *f, qd_listed *listed, qd_error *error) {
    uint8_t head[QD_HEAD_BYTES];
    if (!qd_read_head(&listed->file.source, head, error))
        return qd_blame(error, "file", listed->file.name);
    if (!memcmp(head, QD_LFS_POINTER, strlen(QD_LFS_POINTER)))
        return note_pointer(f, listed->file.name, error);
    if (listed->kind == QD_FILE_WEIGHTS || !f->reader->holds_weights(head))
        return add_extra(f->checkpoint, &listed->file, error);
    listed->kind = QD_FILE_WEIGHTS; /* which its name did not show */
    listed->use = QD_LEAVE_OUT;
    return true;
}

static bool read_tensors(const folder *f, const qd_listed *listed, qd_error *error) {
    const qd_file *file = &listed->file;
    bool holds = false;
    if (!holds_weights(f, listed, &holds, error))
        return false;
    if (!holds && qd_is_index(qd_base_name(file->name)))
        return true;
    /* Among several, a tensor without a name takes its file's. */
    char stem[256];
    const char *dot = strrchr(file->name, '.');
    snprintf(stem, sizeof stem, "%.*s", dot ? (int)(dot - file->name) : -1, file->name);
    qd_hints hints = *f->hints;
    hints.name = f->present > 1 ? stem : "tensor";
    hints.beside = source_beside;
    hints.folder = f;
    hints.path = file->name;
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

/* An adapter's tensors can be quantized like any others, but they make no model. */
static bool check_adapter(const folder *f, qd_error *error) {
    bool is_adapter = f->is_model;
    QD_EACH_LISTED (listed, &f->listing)
        is_adapter &= listed->use != QD_READ_TENSORS || listed->kind == QD_FILE_ADAPTER;
    if (!is_adapter)
        return true;
    if (!f->checkpoint->config_fault.code)
        qd_fail(&f->checkpoint->config_fault, QD_UNSUPPORTED_MODEL, ADAPTER_ADVICE);
    return qd_warn(&f->checkpoint->warnings, QD_SUSPECT_MODEL, NULL, error, ADAPTER_ADVICE);
}

/* Only some writers need the config, so its faults wait for them. A result has its weights under
 * the usual name, so the config loses the name of ours. */
static bool read_config(const folder *f, qd_error *error) {
    qd_checkpoint *checkpoint = f->checkpoint;
    qd_read_extra(checkpoint, QD_CONFIG_NAME, &checkpoint->config, &checkpoint->config_fault);
    const char *name = json_string_value(json_object_get(checkpoint->config, QD_WEIGHTS_KEY));
    const qd_listed *named = name ? qd_listing_find(&f->listing, name) : NULL;
    bool ok = !name || (named && named->use == QD_READ_TENSORS) ||
              qd_warn(&checkpoint->warnings, QD_ASSUMPTION, NULL, error,
                      "the config's " QD_WEIGHTS_KEY
                      " is '%.200s', which is missing, so the folder's usual weights were read",
                      name);
    json_object_del(checkpoint->config, QD_WEIGHTS_KEY);
    return ok;
}

static int by_name(const void *left, const void *right) {
    return strcmp(((const qd_file *)left)->name, ((const qd_file *)right)->name);
}

/* A model gives one result, in whatever order its files were listed. Loose files keep theirs. */
static qd_file *in_order(const qd_file *files, size_t count, qd_error *error) {
    qd_file *ordered = qd_allocate(count, sizeof *ordered, error);
    bool described = false;
    for (size_t i = 0; ordered && i < count; i++) {
        ordered[i] = files[i];
        described |= !strcmp(files[i].name, QD_CONFIG_NAME) || qd_is_index(files[i].name);
    }
    if (described)
        qsort(ordered, count, sizeof *ordered, by_name);
    return ordered;
}

bool qd_read_folder(qd_checkpoint *checkpoint, const qd_file *files, size_t count,
                    const qd_hints *hints, const qd_file_reader *reader, qd_error *error) {
    folder f = {
        .checkpoint = checkpoint, .reader = reader, .hints = hints, .companions = json_object()};
    qd_file *ordered = in_order(files, count, error);
    bool ok = ordered && qd_listing_fill(&f.listing, ordered, count, error) && choose(&f, error);
    QD_EACH_LISTED (listed, &f.listing)
        if (ok && listed->use != QD_LEAVE_OUT && listed->use != QD_READ_DATA)
            ok = listed->use == QD_CARRY ? carry(&f, listed, error)
                                         : read_tensors(&f, listed, error);
    if (ok)
        note_absent(&f);
    /* A tar among the files may have brought a config already. */
    ok = ok && check_shards(&f, error) && (checkpoint->config || read_config(&f, error)) &&
         check_adapter(&f, error) && qd_warn_left_out(checkpoint, &f.listing, error);
    json_decref(f.companions);
    qd_listing_free(&f.listing);
    free(ordered);
    return ok;
}
