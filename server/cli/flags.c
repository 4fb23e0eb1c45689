#include "cli/flags.h"

#include "cli/table.h"

enum {
    Q = QD_QUANTIZE,
    ON_TEXT = Q | QD_EVALUATE | QD_IMPORTANCE,
    JOBS = ON_TEXT | QD_DEQUANTIZE,
    ALL = JOBS | INSPECT,
    LINE_WIDTH = 96,
};

static const flag flags[] = {
    {"quantized", "FILE", QD_EVALUATE, OWN, "the model to judge: a file, a folder or a URL"},
    {"output", "OUT", QD_IMPORTANCE, OWN, "or -o: the GGUF file to write"},
    {"output", "OUT", Q | QD_DEQUANTIZE, OWN,
     "or -o: the file to write, or the folder of compressed-tensors"},
    {"format", "NAME", Q, OPTION,
     "safetensors, gguf, onnx, compressed-tensors or raw (by OUT's ending)"},
    {"format", "NAME", QD_DEQUANTIZE, OPTION, "safetensors, npy or raw (by OUT's ending)"},
    {"split_size", "SIZE", Q, OPTION, "gguf: write parts of at most this size, such as 48GB"},
    {"external_data", "", Q, OPTION,
     "onnx: give the weights a file of their own (only past 2 GiB)"},
    {"data_file", "NAME", Q, OPTION, "onnx: the name of that file, beside OUT (OUT.data)"},
    {"adapter", "FOLDER", ON_TEXT, OWN, "a PEFT LoRA to merge into IN first: a folder or a URL"},
    {"to", "DTYPE", QD_DEQUANTIZE, OPTION,
     "f64, f32, f16, bf16, f8_e4m3 or f8_e5m2 (the original)"},
    {"scheme", "NAME", Q, OPTION, "a scheme, a mix or a preset, from the lists below (int8)"},
    {"target_bpw", "N", Q, OPTION, "with --scheme auto: the most bits per weight"},
    {"target_size", "SIZE", Q, OPTION, "with --scheme auto: the largest file, such as 4GB"},
    {"text", "FILE", ON_TEXT, OPTION,
     "to run the model on: UTF-8, JSON Lines, or token ids as .npy"},
    {"tokens", "N", ON_TEXT, OPTION, "how many of the text's tokens to use (16384)"},
    {"context", "N", ON_TEXT, OPTION, "the length of each sequence of them (512)"},
    {"rounding", "NAME", Q, OPTION,
     "with --text: corrected, or nearest, which is quicker (corrected)"},
    {"kv_cache", "NAME", Q, OPTION,
     "with --text, for vLLM: none, or scales for an fp8 cache (none)"},
    {"symmetric", "", Q, OPTION, "no zero points (true for intN, false for uintN)"},
    {"granularity", "NAME", Q, OPTION, "a scale for each tensor, channel or group (the scheme's)"},
    {"axis", "N", Q, OPTION, "that of the channels (0)"},
    {"group_size", "N", Q, OPTION, "values to a scale (the scheme's)"},
    {"method", "NAME", Q, OPTION, "minmax, percentile, sigma, mse, entropy or moving_average"},
    {"percentile", "N", Q, OPTION, "for --method percentile (99.99)"},
    {"sigma", "N", Q, OPTION, "for --method sigma (3)"},
    {"calibration", "FILE", Q, OPTION, "samples to take the ranges from"},
    {"importance", "FILE", Q, OPTION,
     "llama-imatrix's file, to weigh the error; implies --method mse"},
    {"scales", "LIST", Q, OPTION, "use these, and do not calibrate"},
    {"zero_points", "LIST", Q, OPTION, "to go with --scales"},
    {"threshold", "N", Q, OPTION, "ternary: what becomes zero, as a share of the scale (0.5)"},
    {"storage", "NAME", Q, OPTION, "ternary: dense, sparse or auto (dense)"},
    {"min_dims", "N", Q, OPTION, "tensors of fewer dimensions are kept as they are (2)"},
    {"exclude", "GLOB,...", Q, OPTION, "tensors to keep as they are"},
    {"rules", "JSON", Q, OPTION,
     "options by tensor: [{\"match\":\"*.mlp.*\",\"scheme\":\"int4\"}]"},
    {"dtype", "DTYPE", Q, OPTION, "with --shape: IN holds raw little-endian values"},
    {"shape", "LIST", Q, OPTION, "such as 4,256"},
    {"nonfinite", "NAME", Q, OPTION, "at a NaN or an infinity: error or replace (error)"},
    {"stats", "", Q, OPTION, "measure the error, and with --text the quality (true)"},
    {"strict", "", JOBS, OPTION, "fail at any warning but vllm_limit"},
    {"allow", "CODE,...", Q, OPTION,
     "write it despite outputs_differ, will_not_load or mostly_unquantized"},
    {"dry_run", "", JOBS, OWN, "show the schemes and sizes, and write nothing"},
    {"json", "", ALL, OWN, "print JSON in place of the table"},
    {"quiet", "", JOBS, OWN, "no table and no progress bar"},
    {"threads", "N", JOBS, SETTING, "compute threads (the usable CPUs)"},
    {"max_memory", "SIZE", JOBS, SETTING, "refuse a job that needs more (nearly all there is)"},
    {"isa", "NAME", JOBS, SETTING, "scalar, avx2, avx512 or neon (the best here)"},
    {"allow_host", "HOST[:PORT]", ALL, SETTING, "a non-public host that a redirect may lead to"},
    {"max_cache", "SIZE", ALL, SETTING, "for downloads that are kept; 0 for none (50GiB)"},
    {"network_timeout", "TIME", ALL, SETTING, "how long a download may stall (30s)"},
};

const flag *flags_find(const command *of, const char *name) {
    for (const flag *f = flags; f < flags + COUNT(flags); f++)
        if (f->operations & of->operation && is(name, f->name))
            return f;
    return NULL;
}

const qd_extra_option *flags_as_extras(void) {
    static qd_extra_option extras[COUNT(flags) + 1];
    qd_extra_option *next = extras;
    for (const flag *f = flags; f < flags + COUNT(flags); f++)
        if (f->kind != OPTION)
            *next++ = (qd_extra_option){f->name, f->operations, *f->value_name ? NULL : QD_FLAG};
    return extras;
}

/* Takes `text`, a JSON list of names or of objects that have one. */
static bool print_names(const char *title, char *text, qd_error *error) {
    json_t *list = text ? allocated(json_loads(text, 0, NULL), error) : NULL;
    int column = printf("\n%s:", title);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        const char *name = json_is_string(item) ? json_string_value(item) : text_at(item, "name");
        if (column + (int)strlen(name) > LINE_WIDTH)
            column = printf("\n ");
        column += printf(" %s", name);
    }
    putchar('\n');
    bool ok = list != NULL;
    json_decref(list);
    free(text);
    return ok;
}

bool flags_print_help(const command *of, qd_error *error) {
    printf("Usage: quantd %s %s [--option VALUE]...\n%s\n"
           "IN is a file, a shard index, a model folder, or an hf://, s3:// or http(s):// URL.\n\n",
           of->name, of->operands, of->summary);
    for (const flag *f = flags; f < flags + COUNT(flags); f++) {
        if (!(f->operations & of->operation))
            continue;
        fputs("  --", stdout);
        for (const char *at = f->name; *at; at++)
            putchar(*at == '_' ? '-' : *at);
        printf(" %-*s %s\n", 22 - (int)strlen(f->name), f->value_name, f->help);
    }
    puts("\nA switch is turned off with =false. The exit status is 2 for a bad option, 3 for an "
         "input\nthat is refused, and 1 for any other failure.");
    if (of->operation != QD_QUANTIZE)
        return true;
    puts("\nWhere will the model run?\n"
         "  llama.cpp or Ollama       -o model.gguf --scheme q4_k_m --text FILE\n"
         "  vLLM, in 4 bits           -o folder --scheme w4a16 --text FILE\n"
         "  vLLM, in 8 bits           -o folder --scheme fp8_dynamic, or w8a8 before Ada and "
         "Hopper\n"
         "  transformers              -o folder --scheme w4a16 --text FILE\n"
         "  ONNX Runtime              -o model.onnx --scheme int8, or int4 for the smallest file\n"
         "  your own code             -o model.safetensors --scheme int8");
    return print_names("Schemes", qd_schemes_json(error), error) &&
           print_names("Mixes", qd_mixes_json(error), error) &&
           print_names("Presets", qd_presets_json(error), error);
}
