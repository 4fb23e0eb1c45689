#include "references/bare_name.h"

#include <fnmatch.h>

enum { MAX_NAME = 200 };

#define STEP "[[:alnum:]]*([-_.[:alnum:]])"
#define FILE_NAME                                                                                  \
    "*.@(gguf|safetensors|onnx|bin|pt|pth|np[yz]|tar|?(nd)json|jsonl|txt|md|[ct]sv|parquet|gz)"

static bool matches(const char *pattern, const char *text) {
    return !fnmatch(pattern, text, FNM_EXTMATCH);
}

static const char *past(const char *prefix, const char *text) {
    return strncmp(text, prefix, strlen(prefix)) ? text : text + strlen(prefix);
}

bool bare_name_hint(const char *text, repository_kind kind, qd_error *error) {
    /* llama.cpp and Ollama put the Hub's host before the name. */
    const char *path = past("hf.co/", past("huggingface.co/", text));
    const char *name = past("datasets/", path);
    bool is_dataset = kind == DATASET_REPOSITORY || name != path;
    if (strlen(name) > MAX_NAME || !matches(STEP "/" STEP "?(@*)", name) ||
        matches(FILE_NAME, name))
        return false;
    return qd_fail(error, error->code, "%s; for the %s on the Hub, write hf://%s%s", error->detail,
                   is_dataset ? "data set" : "model", is_dataset ? "datasets/" : "", name);
}
