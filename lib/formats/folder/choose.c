#include "formats/folder/choose.h"

#include <assert.h>

/* ---- The weights ---- */

typedef enum grouping {
    ALONE,    /* two such files are two models */
    TOGETHER, /* all such files are one model */
    NUMBERED, /* they are one model if no number is missing */
} grouping;

/* Folders often hold weights twice, and the first row that matches wins. transformers looks for the
 * first four, in this order. */
static const struct {
    const char *glob;
    grouping grouping;
} weights[] = {
    {"model.safetensors", ALONE},
    {"model.safetensors.index.json", ALONE},
    {"pytorch_model.bin", ALONE},
    {"pytorch_model.bin.index.json", ALONE},
    {"*.safetensors*.index*.json", ALONE},
    {"*-[0-9]*-of-[0-9]*.safetensors", NUMBERED},
    {"model[. ]*.safetensors", ALONE}, /* a variant such as fp16, or a browser's second copy */
    {"*.safetensors", TOGETHER},
    {"pytorch_model*.index*.json", ALONE},
    {"pytorch_model*-[0-9]*-of-[0-9]*.bin", NUMBERED},
    {"pytorch_model[. ]*.bin", ALONE},
    {"pytorch_model*.bin", TOGETHER},
    {"adapter_model.safetensors", ALONE},
    {"adapter_model.bin", ALONE},
    {"*.gguf", ALONE},
    {"*.np[yz]", TOGETHER},
    {"*.pt", ALONE},
    {"*.pth", ALONE},
    {"*.ckpt", ALONE},
};

static bool is_candidate(const qd_listed *f, const char *glob) {
    qd_file_kind kind = qd_name_matches("adapter_*", glob) ? QD_FILE_ADAPTER : QD_FILE_WEIGHTS;
    return !f->absent && f->kind == kind && qd_name_matches(glob, f->file.name) &&
           !qd_is_later_part(f->file.name);
}

static bool fail_several(const qd_listed *one, const qd_listed *other, qd_error *error) {
    return qd_fail(error, QD_UNSUPPORTED_MODEL,
                   "the folder holds several models, such as '%.150s' and '%.150s'; name one file, "
                   "or move the others away",
                   one->file.name, other->file.name);
}

/* A name of the form STEM-NUMBER-of-TOTAL.ENDING. */
typedef struct shard {
    int stem_bytes, digits;
    long number, total;
    const char *rest; /* from -of- on */
} shard;

static shard shard_of(const char *name) {
    const char *rest = strstr(name, "-of-"), *number;
    assert(rest);
    for (const char *later; (later = strstr(rest + 1, "-of-"));)
        rest = later;
    for (number = rest; number > name && number[-1] >= '0' && number[-1] <= '9';)
        number--;
    return (shard){.stem_bytes = (int)(number - name),
                   .digits = (int)(rest - number),
                   .number = strtol(number, NULL, 10),
                   .total = strtol(rest + strlen("-of-"), NULL, 10),
                   .rest = rest};
}

/* Shards that have no index must be of one save, and all be there. Some tools count from 0. */
static bool check_numbers(const qd_listing *listing, const qd_listed *first, qd_error *error) {
    const char *name = first->file.name;
    shard s = shard_of(name);
    long from = 1;
    QD_EACH_LISTED (f, listing) {
        if (f->use != QD_READ_TENSORS)
            continue;
        shard other = shard_of(f->file.name);
        if (other.stem_bytes != s.stem_bytes || strcmp(other.rest, s.rest) != 0 ||
            strncmp(f->file.name, name, (size_t)s.stem_bytes) != 0)
            return fail_several(first, f, error);
        from = QD_MIN(from, other.number);
        s.digits = QD_MIN(s.digits, other.digits);
    }
    bool ok = true;
    for (long i = 0; ok && i < s.total; i++) {
        char *wanted =
            qd_format(error, "%.*s%0*ld%s", s.stem_bytes, name, s.digits, from + i, s.rest);
        ok = wanted && (qd_listing_find(listing, wanted) ||
                        qd_fail(error, QD_MALFORMED_FILE, "the shard '%.200s' is missing", wanted));
        free(wanted);
    }
    return ok;
}

static bool fail_no_weights(const qd_listing *listing, qd_error *error) {
    static const char fsdp[] = "is FSDP's sharded state; join it with `accelerate merge-weights`",
                      zero[] = "belongs to DeepSpeed's sharded state; join that with its "
                               "zero_to_fp32.py";
    static const struct {
        const char *glob, *advice;
    } sharded[] = {
        {"*.distcp", fsdp},     {"pytorch_model_fsdp*", fsdp},
        {"global_step*", zero}, {"*optim_states.pt", zero},
        {"zero_*", zero},
    };
    qd_fail(error, QD_EMPTY_INPUT,
            "the folder holds no safetensors, PyTorch, GGUF, ONNX or NumPy weights");
    const char *inner = NULL, *foreign = NULL;
    QD_EACH_LISTED (f, listing) {
        const char *name = f->file.name;
        char step[128] = "";
        memcpy(step, name, QD_MIN(strcspn(name, "/"), sizeof step - 1));
        for (size_t i = 0; i < QD_COUNT(sharded); i++)
            if (qd_name_matches(sharded[i].glob, step))
                return qd_fail(error, QD_EMPTY_INPUT, "%s: '%s' %s", error->detail, step,
                               sharded[i].advice);
        bool is_inner =
            strchr(name, '/') && qd_kind_of_file(step) != QD_FILE_IGNORED &&
            (qd_name_matches("checkpoint-*", step) ||
             (f->kind == QD_FILE_WEIGHTS && qd_kind_of_file(qd_base_name(name)) == f->kind));
        if (is_inner && (!inner || strverscmp(name, inner) > 0)) /* the latest checkpoint */
            inner = name;
        else if (f->kind == QD_FILE_WEIGHTS)
            foreign = name;
    }
    if (inner) {
        bool is_checkpoint = !strncmp(inner, "checkpoint-", strlen("checkpoint-"));
        size_t bytes =
            is_checkpoint ? strcspn(inner, "/") : (size_t)(qd_base_name(inner) - inner) - 1;
        return qd_fail(error, QD_EMPTY_INPUT, "%s at its top; name a subfolder, such as '%.*s'",
                       error->detail, (int)QD_MIN(bytes, 200), inner);
    }
    return foreign && qd_fail(error, QD_EMPTY_INPUT, "%s under a usual name; it has '%.200s'",
                              error->detail, foreign);
}

/* A config that cannot be read is reported later, by the writers that need it. */
static qd_listed *named_by_config(const qd_listing *listing) {
    const qd_listed *file = qd_listing_find(listing, QD_CONFIG_NAME);
    qd_error unused;
    json_t *config = file && qd_can_read(&file->file) ? qd_read_object(&file->file, &unused) : NULL;
    const char *name = json_string_value(json_object_get(config, QD_WEIGHTS_KEY));
    qd_listed *named = name ? qd_listing_find(listing, name) : NULL;
    json_decref(config);
    return named && (named->kind == QD_FILE_WEIGHTS || named->kind == QD_FILE_ADAPTER) ? named
                                                                                       : NULL;
}

bool qd_choose_weights(qd_listing *listing, qd_error *error) {
    qd_listed *found = named_by_config(listing);
    if (found)
        found->use = QD_READ_TENSORS;
    for (size_t row = 0; !found && row < QD_COUNT(weights); row++) {
        QD_EACH_LISTED (f, listing) {
            if (!is_candidate(f, weights[row].glob))
                continue;
            if (found && weights[row].grouping == ALONE)
                return fail_several(found, f, error);
            found = f;
            f->use = QD_READ_TENSORS;
        }
        if (found && weights[row].grouping == NUMBERED)
            return check_numbers(listing, found, error);
    }
    return found || fail_no_weights(listing, error);
}

bool qd_choose_onnx(qd_listing *listing, qd_error *error) {
    qd_listed *found = NULL;
    QD_EACH_LISTED (f, listing) {
        if (!is_candidate(f, QD_ONNX_FILE))
            continue;
        if (found)
            return fail_several(found, f, error);
        found = f;
        f->use = QD_READ_TENSORS;
    }
    return found != NULL;
}

/* ---- The files beside them ---- */

/* Settings are always carried. Other files are carried while they fit these limits, those that a
 * loader is likely to read first. */
enum {
    MAX_EXTRAS = 200,
    MAX_EXTRAS_BYTES = 128 << 20,
    MAX_UNKNOWN_BYTES = 16 << 20,
};
typedef enum rank { LIKELY_READ, AT_THE_TOP, FURTHER_DOWN, NEVER } rank;

/* sentence-transformers keeps each step after the model in a folder such as 2_Dense. */
static bool is_in_module(const qd_listing *listing, const char *name) {
    return qd_name_matches("*[0-9]_*/*", name) && qd_listing_find(listing, "modules.json");
}

static bool is_modules_weights(const qd_listing *listing, const char *name) {
    const char *base = qd_base_name(name);
    if (!is_in_module(listing, name) || strcmp(base, "pytorch_model.bin") != 0)
        return is_in_module(listing, name) && !strcmp(base, "model.safetensors");
    qd_error unused;
    char *twin = qd_format(&unused, "%.*smodel.safetensors", (int)(base - name), name);
    bool is_alone = !twin || !qd_listing_find(listing, twin);
    free(twin);
    return is_alone;
}

/* `subfolders` says of each one at the top whether it holds another model. */
static rank rank_of(const qd_listing *listing, const json_t *subfolders, const qd_listed *f) {
    const char *name = f->file.name;
    const json_t *subfolder = json_object_getn(subfolders, name, strcspn(name, "/"));
    bool at_top = !strchr(name, '/');
    if (f->absent || f->use != QD_LEAVE_OUT || !*qd_base_name(name) || !qd_is_portable(name) ||
        (at_top ? subfolder != NULL : json_is_true(subfolder)))
        return NEVER;
    if (f->kind != QD_FILE_OTHER)
        return f->kind == QD_FILE_WEIGHTS && is_modules_weights(listing, name) ? LIKELY_READ
                                                                               : NEVER;
    if (is_in_module(listing, name) || qd_name_matches("additional_chat_templates/*", name) ||
        qd_name_matches("*.py", name) || qd_name_matches("*config*.json", name) ||
        !strcmp(name, "modules.json"))
        return LIKELY_READ;
    return f->file.source.size > MAX_UNKNOWN_BYTES ? NEVER : at_top ? AT_THE_TOP : FURTHER_DOWN;
}

static bool survey_subfolders(const qd_listing *listing, json_t *subfolders, qd_error *error) {
    QD_EACH_LISTED (f, listing) {
        const char *name = f->file.name;
        size_t length = strcspn(name, "/");
        if (!name[length] || json_is_true(json_object_getn(subfolders, name, length)))
            continue;
        bool holds_model =
            f->kind == QD_FILE_WEIGHTS && *qd_base_name(name) && !is_in_module(listing, name);
        if (json_object_setn_new_nocheck(subfolders, name, length, json_boolean(holds_model)))
            return qd_fail_memory(error);
    }
    return true;
}

bool qd_choose_extras(qd_listing *listing, qd_error *error) {
    bool reads_adapter = false;
    QD_EACH_LISTED (f, listing)
        reads_adapter |= f->use == QD_READ_TENSORS && f->kind == QD_FILE_ADAPTER;
    QD_EACH_LISTED (f, listing)
        if (!f->absent && f->use == QD_LEAVE_OUT &&
            (f->kind == QD_FILE_SETTINGS ||
             (reads_adapter && !strcmp(f->file.name, QD_ADAPTER_CONFIG_NAME))))
            f->use = QD_CARRY;
    bool has_config = qd_listing_find(listing, QD_CONFIG_NAME);
    qd_listed *card = qd_listing_find(listing, QD_CARD_NAME);
    if (card && !card->absent && card->use == QD_LEAVE_OUT && (has_config || reads_adapter) &&
        card->file.source.size <= MAX_UNKNOWN_BYTES)
        card->use = QD_CARRY;
    if (!has_config) /* No result without one is a folder. */
        return true;
    json_t *subfolders = json_object();
    bool ok = survey_subfolders(listing, subfolders, error);
    uint64_t count = 0, room = MAX_EXTRAS_BYTES;
    for (rank r = LIKELY_READ; ok && r < NEVER; r++) {
        QD_EACH_LISTED (f, listing) {
            uint64_t bytes = f->file.source.size;
            if (count == MAX_EXTRAS || bytes > QD_MIN(room, QD_MAX_EXTRA_BYTES) ||
                rank_of(listing, subfolders, f) != r)
                continue;
            f->use = QD_CARRY;
            count++;
            room -= bytes;
        }
    }
    json_decref(subfolders);
    return ok;
}

/* ---- For callers that list a folder themselves ---- */

bool qd_folder_select(const qd_file *files, size_t count, bool *wanted, qd_error *error) {
    qd_listing listing;
    bool ok = qd_listing_fill(&listing, files, count, error) &&
              (qd_choose_weights(&listing, error) ||
               (qd_error_is(error, QD_EMPTY_INPUT) && qd_choose_onnx(&listing, error))) &&
              qd_choose_extras(&listing, error);
    for (size_t i = 0; ok && i < count; i++) {
        const qd_listed *f = qd_listing_find(&listing, files[i].name);
        wanted[i] = f && f->use != QD_LEAVE_OUT;
    }
    qd_listing_free(&listing);
    return ok;
}

bool qd_folder_choose(const char *const *names, size_t count, bool *wanted, qd_error *error) {
    qd_file *files = qd_allocate(count, sizeof *files, error);
    for (size_t i = 0; files && i < count; i++)
        files[i].name = names[i];
    bool ok = files && qd_folder_select(files, count, wanted, error);
    free(files);
    return ok;
}
