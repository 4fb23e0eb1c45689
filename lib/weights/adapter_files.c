#include "weights/adapter_files.h"

#include "arch/folder/ranking.h"
#include "arch/guess/guess.h"
#include "core/warnings.h"
#include "formats/folder/left_out.h"

#define VOCABULARY "tokenizer.json|tekken.json|vocab.json|vocab.txt|*.model|*.tiktoken"

/* The files of a set belong together. If the adapter has one that marks the set, none of the
 * base's stays. Any other file of the adapter takes the place of its namesake. */
static const struct {
    const char *mark, *members;
} sets[] = {
    {"@(" VOCABULARY ")",
     "@(" VOCABULARY "|tokenizer_config.json|special_tokens_map.json|added_tokens.json|merges.txt|"
     "chat_template.j*|additional_chat_templates/*)"},
    {"modules.json",
     "@(modules.json|sentence_*_config.json|config_sentence_transformers.json|*[0-9]_*/*)"},
    {"*", QD_CARD_NAME}, /* The base's card is about another model. */
};

static void drop_files(qd_list *extras, const char *glob) {
    qd_file *files = extras->items;
    size_t kept = 0;
    for (size_t i = 0; i < extras->count; i++)
        if (!qd_matches(glob, files[i].name))
            files[kept++] = files[i];
    extras->count = kept;
}

static bool name_unused(const qd_checkpoint *adapter, qd_checkpoint *merged, qd_error *error) {
    const qd_warning *w = adapter->warnings.items;
    for (size_t i = 0; i < adapter->warnings.count; i++)
        if (qd_matches(QD_UNUSED_FILES "*", w[i].detail))
            return qd_warn(&merged->warnings, w[i].code, NULL, error, "of the adapter's folder, %s",
                           w[i].detail);
    return true;
}

bool qd_take_adapter_files(const qd_checkpoint *adapter, qd_checkpoint *merged, qd_error *error) {
    /* To lack a config is no fault of an adapter's, but to lack its vocabulary is. */
    if (adapter->config_fault.code && qd_error_is(&adapter->config_fault, QD_MALFORMED_FILE))
        merged->config_fault = adapter->config_fault;
    if (!qd_mark_reranker(merged, error))
        return false;
    const qd_file *given = adapter->extras.items;
    for (size_t set = 0; set < QD_COUNT(sets); set++)
        for (size_t i = 0; i < adapter->extras.count; i++)
            if (qd_matches(sets[set].mark, given[i].name))
                drop_files(&merged->extras, sets[set].members);
    for (size_t i = 0; i < adapter->extras.count; i++) {
        if (qd_matches("@(?(adapter_)config.json|@(configuration|modeling)_*.py|LICEN[CS]E*)",
                       given[i].name))
            continue;
        qd_file *place = (qd_file *)qd_checkpoint_extra(merged, given[i].name);
        if (!place && !(place = qd_list_extend(&merged->extras, 1, sizeof *place, error)))
            return false;
        *place = given[i];
    }
    return name_unused(adapter, merged, error);
}
