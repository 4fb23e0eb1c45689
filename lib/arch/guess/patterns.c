/* Regexes for the modules that transformers moves as it loads a model. For instance, LLaVA's
 * language_model.model.layers.0 becomes model.language_model.layers.0. */
#include <ctype.h>
#include <stdio.h>

#include "arch/guess/loading.h"

#define ANY_PARENTS "((model|language_model)\\.)*"

static bool part_is(const char *part, const char *word) {
    return !strncmp(part, word, strlen(word)) && part[strlen(word)] == '.';
}

static bool is_number(const char *part) {
    size_t digits = strspn(part, "0123456789");
    return digits > 0 && part[digits] == '.';
}

static const char *next_part(const char *part) {
    part += strcspn(part, ".");
    return *part ? part + 1 : part;
}

/* Where the number of the module's layer begins, or else its last part. */
static const char *layer_number(const char *name) {
    while (!is_number(name) && strchr(name, '.'))
        name = next_part(name);
    return name;
}

static void put_escaped(FILE *out, const char *from, const char *to) {
    for (; from < to; from++) {
        if (ispunct((unsigned char)*from) && *from != '_')
            fputc('\\', out);
        fputc(*from, out);
    }
}

/* `layers` stands in for the number of the layer. Every expert shares one pattern. */
static void put_pattern(FILE *out, const char *name, const json_t *layers, unsigned quirks) {
    const char *number = layer_number(name), *part = name, *before = "";
    fputs(quirks & QD_OTHER_PREFIX ? "re:(\\w+\\.)?" ANY_PARENTS : "re:" ANY_PARENTS, out);
    while (part_is(part, "model") || part_is(part, "language_model"))
        part = next_part(part);
    for (; *part; before = part, part = next_part(part)) {
        if (part < number && *before && part_is(part, "vision_model")) {
            fputs("(vision_model\\.)?", out);
        } else if (part == number && is_number(part)) {
            const char *layer, *separator = "(";
            json_t *unused;
            json_object_foreach ((json_t *)layers, layer, unused) {
                fprintf(out, "%s%s", separator, layer);
                separator = "|";
            }
            fputs(")\\.", out);
        } else if (part_is(before, "experts") && is_number(part)) {
            fputs("\\d+\\.", out);
        } else {
            put_escaped(out, part, next_part(part));
        }
    }
    fputc('$', out);
}

static json_t *pattern_of(const char *name, const json_t *layers, unsigned quirks) {
    char *text = NULL;
    size_t bytes;
    FILE *out = open_memstream(&text, &bytes);
    if (!out)
        return NULL;
    put_pattern(out, name, layers, quirks);
    json_t *pattern = fclose(out) ? NULL : json_string(text);
    free(text);
    return pattern;
}

/* `families` maps a pattern without layers to its first name and the set of its layers. */
static bool add_to_family(json_t *families, const char *name, unsigned quirks) {
    json_t *pattern = pattern_of(name, NULL, quirks);
    const char *key = json_string_value(pattern), *number = layer_number(name);
    bool ok = key && (json_object_get(families, key) ||
                      !json_object_set_new(families, key, json_pack("[s{}]", name)));
    ok = ok && (!is_number(number) ||
                !json_object_setn_new(json_array_get(json_object_get(families, key), 1), number,
                                      strcspn(number, "."), json_true()));
    json_decref(pattern);
    return ok;
}

/* Layers share their patterns, since Python keeps only 512 compiled ones, and the loader tries each
 * on every module. */
json_t *qd_module_patterns(const json_t *names, unsigned quirks) {
    json_t *families = json_object(), *patterns = json_array(), *family;
    bool ok = families && patterns;
    for (size_t i = 0; ok && i < json_array_size(names); i++)
        ok = add_to_family(families, json_string_value(json_array_get(names, i)), quirks);
    const char *key;
    json_object_foreach (families, key, family) {
        const char *name = json_string_value(json_array_get(family, 0));
        ok = ok &&
             !json_array_append_new(patterns, pattern_of(name, json_array_get(family, 1), quirks));
    }
    json_decref(families);
    if (ok)
        return patterns;
    json_decref(patterns);
    return NULL;
}
