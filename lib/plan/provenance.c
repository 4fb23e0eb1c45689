#include "plan/provenance.h"

#include <stdio.h>

#define XXH_INLINE_ALL /* so that there is no library to link */
#include <xxhash.h>

#include "formats/gguf/gguf.h"

/* A model that came with no name from its caller goes by the one in its GGUF. */
static void name_model(qd_plan *plan) {
    const qd_options *options = plan->options;
    const qd_pair *pair =
        qd_metadata_find(&plan->contents.checkpoint->gguf->metadata, "general.", "name");
    qd_text own = {0};
    qd_pair_next_text(pair, &(size_t){0}, &own);
    plan->contents.name = options->values.name                          ? options->values.name
                          : !own.length || options->controls.is_renamed ? options->controls.name
                                                                        : NULL;
    char name[QD_RESULT_NAME_BYTES];
    if (*plan->name || !own.length)
        return;
    snprintf(name, sizeof name, "%.*s", (int)QD_MIN(own.length, sizeof name), own.bytes);
    qd_options_result_name(options, name, plan->name);
}

/* The text is known by its tokens alone. Its name could be private, and would change the bytes. */
void qd_note_provenance(qd_plan *plan, const qd_samples *samples) {
    const qd_option_values *values = &plan->options->values;
    qd_provenance *noted = &plan->contents.provenance;
    if (!qd_gguf_architecture(plan->contents.checkpoint))
        return;
    name_model(plan);
    if (samples)
        *noted = (qd_provenance){
            .source = "text",
            .rounding = values->rounding == QD_ROUND_CORRECTED ? "corrected" : "nearest",
            .tokens = samples->used.tokens,
            .context = samples->context,
            .digest = XXH3_64bits(samples->used.ids, samples->used.tokens * sizeof(uint32_t))};
    else if (values->importance)
        noted->source = "importance";
}

/* auto has counted the header's bytes with the new record. */
void qd_inherit_provenance(qd_plan *plan) {
    bool copies = !qd_is_auto(plan->options->values.scheme.mix);
    for (size_t i = 0; i < plan->contents.count; i++)
        copies &= plan->tasks[i].copies;
    if (copies)
        plan->contents.provenance = (qd_provenance){.is_inherited = true};
}
