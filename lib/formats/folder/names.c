#include "formats/folder/names.h"

#include <fnmatch.h>

#define PORTABLE "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-"

enum { MAX_EXTRA_NAME = 99 /* what one tar header holds */ };

bool qd_name_matches(const char *glob, const char *name) {
    return !fnmatch(glob, name, FNM_PERIOD | FNM_PATHNAME);
}

const char *qd_base_name(const char *path) {
    return strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
}

/* These are carried into results, and so into headers and file names. */
bool qd_is_extra(const char *name) {
    static const char *const globs[] = {QD_CONFIG_NAME,
                                        "generation_config.json",
                                        "*processor_config.json",
                                        "tokenizer*.json",
                                        "special_tokens_map.json",
                                        "added_tokens.json",
                                        "normalizer.json",
                                        "vocab.json",
                                        "vocab.txt",
                                        "merges.txt",
                                        "*.model",
                                        "*.tiktoken",
                                        "chat_template.j*",
                                        "configuration_*.py",
                                        "modeling_*.py",
                                        "tokenization_*.py",
                                        "LICENSE*"};
    for (size_t i = 0; i < QD_COUNT(globs); i++)
        if (qd_name_matches(globs[i], name))
            return !name[strspn(name, PORTABLE)] && strlen(name) <= MAX_EXTRA_NAME;
    return false;
}

bool qd_is_later_part(const char *name) {
    return qd_name_matches(QD_SPLIT_GGUF, name) &&
           !qd_name_matches("*-00001-of" QD_PART_NUMBER ".gguf", name);
}
