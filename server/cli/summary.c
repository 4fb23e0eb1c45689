#include "cli/summary.h"

#include "cli/table.h"
#include "cli/terminal.h"

static double number_at(const json_t *object, const char *name) {
    return json_number_value(json_object_get(object, name));
}

static void print_cost(const json_t *cost) {
    printf(
        "Text: %.0f tokens in sequences of %.0f; %s of memory, %s of scratch space, %.3g TFLOP\n",
        number_at(cost, "tokens"), number_at(cost, "context"), size_at(cost, "memory_bytes").text,
        size_at(cost, "scratch_bytes").text, number_at(cost, "operations") / 1e12);
}

static void print_quality(const json_t *quality) {
    printf("Quality, over %.0f predictions:\n", number_at(quality, "tokens"));
    printf("  KL divergence     %.4g +/- %.2g\n", number_at(quality, "kl_divergence"),
           number_at(quality, "kl_standard_error"));
    printf("  Same top token    %.1f%%\n", 100 * number_at(quality, "top1_agreement"));
    printf("  Perplexity        %.2f (the original's is %.2f)\n", number_at(quality, "perplexity"),
           number_at(quality, "original_perplexity"));
    const json_t *experts = json_object_get(quality, "experts");
    if (experts)
        printf("  Experts           %.0f, of which %.0f got under %d tokens, and %.0f none\n",
               number_at(experts, "count"), number_at(experts, "rare"), QD_RARE_TOKENS,
               number_at(experts, "unreached"));
    const json_t *worst = json_object_get(quality, "worst_layers");
    for (size_t i = 0; i < json_array_size(worst); i++)
        printf("%s%lld%s", i ? ", " : "  Worst layers      ",
               json_integer_value(json_array_get(worst, i)),
               i + 1 == json_array_size(worst) ? "\n" : "");
}

void summary_print(const json_t *report) {
    const json_t *result = json_object_get(report, "result");
    if (json_object_get(report, "cost"))
        print_cost(json_object_get(report, "cost"));
    if (json_object_get(report, "memory_bytes"))
        printf("Memory: about %s\n", size_at(report, "memory_bytes").text);
    if (json_object_get(report, "quality"))
        print_quality(json_object_get(report, "quality"));
    if (!text_at(result, "path"))
        return;
    fputs("Wrote ", stdout);
    terminal_print(stdout, text_at(result, "path"));
    printf(" (%s, %s)\n", text_at(result, "format"), size_at(result, "bytes").text);
}
