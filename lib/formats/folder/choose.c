#include "formats/folder/choose.h"

#include <assert.h>

#include "formats/folder/code.h"

#define DEEPSPEED_STATES "mp_rank_00_model_states.pt"
#define DEEPSPEED_LATEST "latest"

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
                      zero[] = "belongs to DeepSpeed's sharded state; join that in the folder "
                               "with `python zero_to_fp32.py . .`";
    static const struct {
        const char *glob, *advice;
    } sharded[] = {
        {"*.distcp", fsdp},
        {"pytorch_model_fsdp*", fsdp},
        {"*zero_pp_rank_*", zero},
    };
    qd_fail(error, QD_EMPTY_INPUT,
            "the folder holds no safetensors, PyTorch, GGUF, ONNX or NumPy weights");
    const char *inner = NULL, *foreign = NULL;
    QD_EACH_LISTED (f, listing) {
        const char *name = f->file.name;
        char step[128] = "";
        memcpy(step, name, QD_MIN(strcspn(name, "/"), sizeof step - 1));
        for (size_t i = 0; i < QD_COUNT(sharded); i++)
            if (qd_name_matches(sharded[i].glob, step) ||
                qd_name_matches(sharded[i].glob, qd_base_name(name)))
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

static bool is_there(const qd_listing *listing, const char *glob) {
    QD_EACH_LISTED (f, listing)
        if (!f->absent && qd_name_matches(glob, f->file.name))
            return true;
    return false;
}

/* Below ZeRO's stage 3, DeepSpeed saves the whole model in one file of a subfolder. `latest` names
 * that, and it is otherwise the last step. NULL if there is none. */
static qd_listed *deepspeed_states(const qd_listing *listing, char step[QD_HEAD_BYTES + 1]) {
    const qd_listed *latest = qd_listing_find(listing, DEEPSPEED_LATEST);
    memset(step, 0, QD_HEAD_BYTES + 1);
    if (latest && qd_can_read(&latest->file))
        qd_read_head(&latest->file.source, (uint8_t *)step, &(qd_error){0});
    step[strcspn(step, " \r\n")] = '\0';
    qd_listed *found = NULL;
    QD_EACH_LISTED (f, listing) {
        const char *name = f->file.name;
        if (f->absent || f->kind != QD_FILE_WEIGHTS ||
            !qd_name_matches("*/" DEEPSPEED_STATES, name))
            continue;
        if (!strncmp(name, step, strlen(step)) && name[strlen(step)] == '/')
            return f;
        found = !found || strverscmp(name, found->file.name) > 0 ? f : found;
    }
    return found;
}

/* With tensor, pipeline or expert parallelism, that file has only a part of the model. */
static bool check_deepspeed(const qd_listing *listing, const char *states, qd_error *error) {
    size_t folder = (size_t)(qd_base_name(states) - states);
    QD_EACH_LISTED (f, listing) {
        const char *name = f->file.name;
        if (!strncmp(name, states, folder) && strcmp(name, states) != 0 &&
            (qd_name_matches("mp_rank_*_model_states.pt", name + folder) ||
             qd_name_matches("layer_*model_states.pt", name + folder)))
            return qd_fail(error, QD_UNSUPPORTED_MODEL,
                           "DeepSpeed has split the model over several files, such as '%.200s'; "
                           "export it whole from the framework that trained it",
                           name);
    }
    return true;
}

static bool choose_deepspeed(qd_listing *listing, qd_error *error) {
    char step[QD_HEAD_BYTES + 1];
    qd_listed *states = deepspeed_states(listing, step);
    if (!states)
        return fail_no_weights(listing, error);
    const char *name = states->file.name;
    if (*step && (strncmp(name, step, strlen(step)) != 0 || name[strlen(step)] != '/'))
        return qd_fail(
            error, QD_UNSUPPORTED_MODEL,
            "DeepSpeed's `" DEEPSPEED_LATEST
            "` names '%.100s', but the weights given are '%.200s'; move the " DEEPSPEED_STATES
            " that you want beside " QD_CONFIG_NAME,
            step, name);
    states->use = QD_READ_TENSORS;
    qd_listed *latest = qd_listing_find(listing, DEEPSPEED_LATEST);
    if (latest)
        latest->use = QD_READ_DATA;
    return check_deepspeed(listing, name, error);
}

/* The model may be the adapter's base, or the two merged, and nothing says which. */
static bool fail_model_and_adapter(const qd_listed *model, qd_error *error) {
    return qd_fail(error, QD_UNSUPPORTED_MODEL,
                   "the folder holds both a model and a LoRA adapter, which may already be merged; "
                   "give its '%.100s' as the input, with its adapter_model file as `adapter` if "
                   "that is still to be merged",
                   model->file.name);
}

bool qd_choose_weights(qd_listing *listing, qd_error *error) {
    bool has_adapter =
        qd_listing_find(listing, QD_ADAPTER_CONFIG_NAME) &&
        (is_there(listing, "adapter_model.safetensors") || is_there(listing, "adapter_model.bin"));
    /* Without a config, other weights beside an adapter are a value head or the like. */
    bool is_adapter = has_adapter && !qd_listing_find(listing, QD_CONFIG_NAME);
    qd_listed *found = named_by_config(listing);
    grouping grouped = ALONE;
    if (found)
        found->use = QD_READ_TENSORS;
    for (size_t row = 0; !found && row < QD_COUNT(weights); row++) {
        grouped = weights[row].grouping;
        QD_EACH_LISTED (f, listing) {
            if (!is_candidate(f, weights[row].glob) || (is_adapter && f->kind != QD_FILE_ADAPTER))
                continue;
            if (qd_name_matches(DEEPSPEED_STATES, f->file.name) &&
                !check_deepspeed(listing, f->file.name, error))
                return false;
            if (found && grouped == ALONE)
                return fail_several(found, f, error);
            found = f;
            f->use = QD_READ_TENSORS;
        }
    }
    if (!found)
        return choose_deepspeed(listing, error);
    if (has_adapter && found->kind != QD_FILE_ADAPTER)
        return fail_model_and_adapter(found, error);
    return grouped != NUMBERED || check_numbers(listing, found, error);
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

/* Results get published, so only what a loader is known to read is carried, and the licence. */

enum { MAX_EXTRAS = 500, MAX_CARD_BYTES = 16 << 20 };

/* sentence-transformers keeps each step after the model in a folder such as 2_Dense. */
static bool is_of_module(const qd_listing *listing, const char *name) {
    const char *base = qd_base_name(name);
    if (!qd_listing_find(listing, "modules.json") ||
        !(qd_name_matches("*[0-9]_[A-Z]*/*", name) ||
          qd_name_matches("*[0-9]_[A-Z]*/*[0-9]_[A-Z]*/*", name)))
        return false;
    if (strcmp(base, "pytorch_model.bin") != 0)
        return !strcmp(base, "model.safetensors") || qd_name_matches("*config.json", base) ||
               qd_kind_of_file(base) == QD_FILE_SETTINGS;
    qd_error unused;
    char *twin = qd_format(&unused, "%.*smodel.safetensors", (int)(base - name), name);
    bool is_alone = !twin || !qd_listing_find(listing, twin);
    free(twin);
    return is_alone;
}

static bool is_read(const qd_listing *listing, const qd_listed *f, bool reads_adapter) {
    const char *name = f->file.name;
    if (!strcmp(name, QD_CARD_NAME))
        return f->file.source.size <= MAX_CARD_BYTES;
    if (!strcmp(name, QD_ADAPTER_CONFIG_NAME))
        return reads_adapter;
    return (f->kind == QD_FILE_OTHER || f->kind == QD_FILE_WEIGHTS) && qd_is_portable(name) &&
           (qd_name_matches("additional_chat_templates/*.jinja", name) ||
            (qd_name_matches("*_tokenizer/*", name) &&
             qd_kind_of_file(qd_base_name(name)) == QD_FILE_SETTINGS) ||
            is_of_module(listing, name));
}

bool qd_choose_extras(qd_listing *listing, qd_error *error) {
    bool reads_adapter = false;
    QD_EACH_LISTED (f, listing)
        reads_adapter |= f->use == QD_READ_TENSORS && f->kind == QD_FILE_ADAPTER;
    /* No other result is a folder. */
    bool is_model = reads_adapter || qd_listing_find(listing, QD_CONFIG_NAME);
    size_t count = 0;
    QD_EACH_LISTED (f, listing) {
        if (f->absent || f->use != QD_LEAVE_OUT ||
            !(f->kind == QD_FILE_SETTINGS || (is_model && is_read(listing, f, reads_adapter))))
            continue;
        f->use = QD_CARRY;
        if (++count > MAX_EXTRAS)
            return qd_fail(error, QD_TOO_LARGE,
                           "a model may have %d configs, templates and tokenizer files",
                           MAX_EXTRAS);
    }
    return !is_model || qd_choose_code(listing, error);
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
