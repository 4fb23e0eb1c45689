#include "jobs/options.h"

#include <pthread.h>

enum { WRITING = QD_QUANTIZE | QD_DEQUANTIZE | QD_IMPORTANCE, JOBS = WRITING | QD_EVALUATE };

// clang-format off
const own_option job_options[] = {
    {{"quantized", QD_EVALUATE, NULL}, "FILE", .in_commands = true,
     .help = "The model to judge, which may be a folder; or several."},
    {{"adapter", QD_QUANTIZE | QD_EVALUATE | QD_IMPORTANCE, NULL}, "FOLDER", .in_commands = true,
     .help = "A PEFT LoRA to merge into the input first.",
     .label = "A reference to a LoRA adapter to merge"},
    {{"dry_run", JOBS, QD_FLAG}, "", .in_commands = true,
     .help = "Show the schemes and sizes, and write nothing."},
    {{"source", JOBS | QD_OBSERVE, NULL}, "URL",
     .help = "In place of a body: file:///path, http(s)://, hf://owner/name[@revision][/path], "
             "s3://bucket/key or job://ID. It may name a file, a shard index, a part of a split "
             "GGUF or a model folder."},
    {{"destination", WRITING, NULL}, "URL",
     .help = "Copy the result to s3://bucket/key or under s3://bucket/prefix/, or commit it to "
             "hf://owner/name[@branch][/folder]."},
    {{"public", WRITING, QD_FLAG}, "", .in_commands = true,
     .help = "Make a new hf:// repository public, or write to one that is public."},
    {{"destination_token", WRITING, NULL}, "TOKEN",
     .help = "A Hugging Face token that may write to the hf:// destination. No reply shows it."},
    {{"webhook", JOBS, NULL}, "URL",
     .help = "POST the finished job's JSON to this URL, signed as Standard Webhooks has it."},
    {{"response", WRITING, "json|blob|multipart"}, "NAME", .help = "Accept says the same."},
    {{"async", JOBS, QD_FLAG}, "", .help = "Prefer: respond-async says the same."},
    {{"ttl", QD_OBSERVE, NULL}, "TIME",
     .help = "The calibration is removed this long after its latest batch, such as 30m or 7d. "
             "Without one it stays."},
    {.help = NULL},
};
// clang-format on

_Static_assert(COUNT(job_options) <= MAX_JOB_OPTIONS, "the commands copy them");

static qd_extra_option extras[COUNT(job_options)];

static void fill_extras(void) {
    for (size_t i = 0; i < COUNT(job_options); i++)
        extras[i] = job_options[i].parsed;
}

const qd_extra_option *job_extras(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_extras);
    return extras;
}

/* The first choice is the default. */
static json_t *schema_of(const char *choices) {
    if (!choices)
        return json_pack("{ss}", "type", "string");
    if (is(choices, QD_FLAG))
        return json_pack("{ss sb}", "type", "boolean", "default", false);
    json_t *names = json_array();
    for (const char *at = choices; *at; at += strcspn(at, "|"), at += *at != '\0')
        json_array_append_new(names, json_stringn(at, strcspn(at, "|")));
    return json_pack("{so sO}", "enum", names, "default", json_array_get(names, 0));
}

json_t *describe_options(unsigned operation, bool for_command, qd_error *error) {
    char *text = qd_option_table_json((qd_operation)operation, error);
    json_t *list = text ? json_loads(text, 0, NULL) : NULL;
    free(text);
    for (const own_option *own = job_options; list && own->parsed.name; own++) {
        if (!(own->parsed.operations & operation) || (for_command && !own->in_commands))
            continue;
        json_t *row = json_pack("{ss ss ss ss* so}", "name", own->parsed.name, "value_name",
                                own->value_name, "description", own->help, "label", own->label,
                                "schema", schema_of(own->parsed.choices));
        if (json_array_append_new(list, row))
            json_decrefp(&list);
    }
    return allocated(list, error);
}
