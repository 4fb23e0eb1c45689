#include "arch/folder/ranking.h"

#include "formats/card/card.h"
#include "formats/folder/folder.h"
#include "formats/json/settings.h"

#define TASK "pipeline_tag"
#define RANKING "text-ranking"

bool qd_is_marked_reranker(const json_t *config) { return qd_setting_is(config, TASK, RANKING); }

bool qd_is_reranker(const json_t *config, const json_t *card) {
    /* A fine-tune of Qwen3-Reranker may name it only as its base. */
    const char *task = qd_card_item(card, TASK, 0),
               *names[] = {json_string_value(qd_setting(config, "_name_or_path")),
                           qd_card_item(card, "model_name", 0),
                           qd_card_item(card, "base_model", 0)};
    bool found = qd_is_marked_reranker(config) || (task && !strcmp(task, RANKING));
    for (size_t i = 0; i < QD_COUNT(names); i++)
        found |= names[i] && strcasestr(qd_base_name(names[i]), "qwen3-reranker");
    return found;
}

bool qd_mark_reranker(qd_checkpoint *folder, qd_error *error) {
    const qd_file *file = qd_checkpoint_extra(folder, QD_CARD_NAME);
    json_t *card = file ? qd_read_card(&file->source, &(qd_error){0}) : NULL;
    bool ranks = folder->config && qd_is_reranker(folder->config, card);
    json_decref(card);
    if (!ranks)
        return true;
    json_t *config = json_copy(folder->config);
    json_decref(folder->config);
    folder->config = config;
    return !json_object_set_new(config, TASK, json_string(RANKING)) || qd_fail_memory(error);
}
