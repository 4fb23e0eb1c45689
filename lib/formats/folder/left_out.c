#include "formats/folder/left_out.h"

#include <stdio.h>

#include "formats/skipped.h"

typedef enum reason { ADAPTER, WEIGHTS, TRAINING, UNREADABLE, UNUSED, NOT_SAID } reason;

static reason reason_for(const qd_listed *f, bool has_config, bool reads_adapter) {
    switch (f->kind) {
    case QD_FILE_IGNORED:
        return NOT_SAID;
    case QD_FILE_TRAINING:
        return TRAINING;
    case QD_FILE_WEIGHTS:
        return WEIGHTS;
    case QD_FILE_ADAPTER:
        if (!strcmp(f->file.name, QD_ADAPTER_CONFIG_NAME))
            return reads_adapter ? NOT_SAID : ADAPTER;
        return reads_adapter ? WEIGHTS : ADAPTER;
    default: /* Without a config no result is a folder, so nothing could have been carried. */
        return !has_config && !reads_adapter ? NOT_SAID
               : f->kind == QD_FILE_SETTINGS ? UNREADABLE
                                             : UNUSED;
    }
}

/* A subfolder of which nothing is used is named once, in place of its files. `subfolders` has true
 * for one that is in use, and else the first reason among its files; null once it is named. */
static bool note_subfolder(json_t *subfolders, const qd_listed *f, reason why, qd_error *error) {
    const char *name = f->file.name;
    size_t length = strcspn(name, "/");
    const json_t *known = json_object_getn(subfolders, name, length);
    bool used = f->use != QD_LEAVE_OUT;
    if (!name[length] || json_is_true(known) ||
        (!used && known && json_integer_value(known) <= why))
        return true;
    return !json_object_setn_new_nocheck(subfolders, name, length,
                                         used ? json_true() : json_integer(why)) ||
           qd_fail_memory(error);
}

static void name_file(json_t *subfolders, const char *name, reason why, qd_skipped *skipped) {
    size_t length = strcspn(name, "/");
    const json_t *known = name[length] ? json_object_getn(subfolders, name, length) : json_true();
    if (json_is_true(known)) {
        qd_skip(&skipped[why], name);
    } else if (json_is_integer(known)) {
        char folder[128];
        snprintf(folder, sizeof folder, "%.*s/", (int)QD_MIN(length, 100), name);
        qd_skip(&skipped[json_integer_value(known)], folder);
        json_object_setn_new_nocheck(subfolders, name, length, json_null());
    }
}

/* The index if one is read, and else the first file that is. */
static const qd_listed *chosen_of(const qd_listing *listing) {
    const qd_listed *chosen = NULL;
    QD_EACH_LISTED (f, listing)
        if (f->use == QD_READ_TENSORS && (!chosen || qd_is_index(f->file.name)))
            chosen = f;
    return chosen;
}

bool qd_warn_left_out(qd_checkpoint *checkpoint, const qd_listing *listing, qd_error *error) {
    const qd_listed *chosen = chosen_of(listing);
    bool has_config = qd_listing_find(listing, QD_CONFIG_NAME), ok = true;
    bool reads_adapter = chosen && chosen->kind == QD_FILE_ADAPTER;
    qd_skipped skipped[NOT_SAID + 1] = {0};
    json_t *subfolders = json_object();
    QD_EACH_LISTED (f, listing)
        ok = ok && note_subfolder(subfolders, f, reason_for(f, has_config, reads_adapter), error);
    QD_EACH_LISTED (f, listing)
        if (ok && f->use == QD_LEAVE_OUT)
            name_file(subfolders, f->file.name, reason_for(f, has_config, reads_adapter), skipped);
    json_decref(subfolders);

    char choice[128];
    snprintf(choice, sizeof choice, "read the model from '%.64s', and left out other weights",
             chosen ? chosen->file.name : "");
    const char *const openings[] = {
        [ADAPTER] = "left out the folder's LoRA adapter, which is merged only if it is given as "
                    "`adapter`",
        [WEIGHTS] = choice,
        [TRAINING] = "left out training state and logs",
        [UNREADABLE] = "left out what could not be read",
        [UNUSED] = QD_UNUSED_FILES,
    };
    for (reason why = 0; ok && why < NOT_SAID; why++)
        ok = qd_warn_names(checkpoint, &skipped[why], openings[why], error);
    return ok;
}
