/* What a model card says, under the keys that the Hub and llama.cpp's tools show. */
#include <stdio.h>

#include "arch/config.h"
#include "arch/folder/ranking.h"
#include "arch/guess/guess.h"
#include "core/warnings.h"
#include "export/gguf/metadata.h"
#include "formats/card/card.h"
#include "formats/folder/folder.h"
#include "formats/gguf/gguf.h"
#include "formats/json/json.h"

enum { MAX_ITEMS = 32, MAX_ID_BYTES = 200 };

#define HUB "https://huggingface.co/"
#define STEP "[[:alnum:]]*([[:alnum:]._-])"

static void put(qd_metadata *m, const char *prefix, const char *key, const char *text) {
    if (text && *text)
        qd_put_text(m, prefix, key, text, strlen(text));
}

static void put_name(const json_t *card, const json_t *config, qd_metadata *m) {
    const char *path = json_string_value(qd_setting(config, "_name_or_path"));
    const char *name = qd_card_item(card, "model_name", 0);
    put(m, "general.", "name", name ? name : path ? qd_base_name(path) : NULL);
}

static bool put_licence(const json_t *card, qd_metadata *m, qd_error *error) {
    qd_list all = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < MAX_ITEMS && qd_card_item(card, "license", i); i++)
        ok = qd_json_put_text(&all, i ? "," : "", error) &&
             qd_json_put_text(&all, qd_card_item(card, "license", i), error);
    if (ok && all.count)
        qd_put_text(m, "general.", "license", all.items, all.count);
    free(all.items);
    put(m, "general.license.", "name", qd_card_item(card, "license_name", 0));
    put(m, "general.license.", "link", qd_card_item(card, "license_link", 0));
    return ok;
}

/* Only names on the Hub count. Trainers also write the paths of their own machine there. */
static void put_bases(const json_t *card, qd_metadata *m) {
    size_t count = 0;
    for (size_t i = 0; i < MAX_ITEMS && qd_card_item(card, "base_model", i); i++) {
        const char *id = qd_card_item(card, "base_model", i);
        if (!strncmp(id, HUB, strlen(HUB)))
            id += strlen(HUB);
        if (strlen(id) > MAX_ID_BYTES || !qd_matches(STEP "/" STEP, id))
            continue;
        char prefix[48], url[sizeof HUB + MAX_ID_BYTES];
        snprintf(prefix, sizeof prefix, "general.base_model.%zu.", count++);
        snprintf(url, sizeof url, HUB "%s", id);
        put(m, prefix, "name", qd_base_name(id));
        qd_put_text(m, prefix, "organization", id, strcspn(id, "/"));
        put(m, prefix, "repo_url", url);
    }
    if (count)
        qd_put_number(m, "general.base_model.", "count", GGUF_U32, (double)count);
}

bool qd_export_card(const qd_checkpoint *folder, qd_checkpoint *gguf, qd_ranking *ranking,
                    qd_error *error) {
    const qd_file *file = qd_checkpoint_extra(folder, QD_CARD_NAME);
    qd_error fault;
    json_t *card = file ? qd_read_card(&file->source, &fault) : NULL;
    if (file && !card && strcmp(fault.code, QD_MALFORMED_FILE) != 0) {
        *error = fault;
        return qd_blame(error, "file", QD_CARD_NAME);
    }
    qd_metadata *m = &gguf->gguf->metadata;
    put_name(card, folder->config, m);
    bool ok = put_licence(card, m, error);
    put_bases(card, m);
    ranking->is_named = qd_is_reranker(folder->config, card);
    json_decref(card);
    return ok && (!file || card ||
                  qd_warn(&gguf->warnings, QD_SKIPPED_OBJECT, NULL, error,
                          "left out the name, licence and base model of " QD_CARD_NAME ": %s",
                          fault.detail));
}
