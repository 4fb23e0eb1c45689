#include "http/exchange/headers.h"

#include <ctype.h>
#include <strings.h>

bool header_range(const char *header, uint64_t size, uint64_t *first, uint64_t *end) {
    char from[20] = "", to[20] = "", extra;
    if (header && sscanf(header, "bytes=-%19[0-9]%c", to, &extra) == 1) {
        *first = size - MIN(strtoull(to, NULL, 10), size);
        *end = size;
        return true;
    }
    int fields = header ? sscanf(header, "bytes=%19[0-9]-%19[0-9]%c", from, to, &extra) : 0;
    if (fields != 2 && (fields != 1 || !is(header + strlen("bytes=") + strlen(from), "-")))
        return false;
    uint64_t last = *to ? strtoull(to, NULL, 10) : UINT64_MAX;
    if (strtoull(from, NULL, 10) > last)
        return false;
    *first = strtoull(from, NULL, 10);
    *end = last < size ? last + 1 : size;
    return true;
}

/* Inside quotes, some clients put a backslash before a quote or another backslash, and others send
 * a Windows path as it is. Only a quote needs to be told from those. */
static const char *read_value(const char *at, char *value) {
    bool quoted = *at == '"';
    char *end = value;
    for (at += quoted; *at && !strchr(quoted ? "\"\r\n" : ";\r\n", *at); *end++ = *at++)
        at += quoted && at[0] == '\\' && at[1] == '"' && !strchr(";\r\n", at[2]);
    while (!quoted && end > value && isblank((unsigned char)end[-1]))
        end--;
    *end = '\0';
    return at;
}

char *header_parameter(const char *header, const char *name) {
    char *value = malloc(strlen(header) + 1);
    if (!value)
        return NULL;
    for (const char *at = header; *(at += strcspn(at, ";\r\n")) == ';';) {
        const char *key = at + 1 + strspn(at + 1, " \t");
        size_t length = strcspn(key, "=; \t\r\n");
        at = key + length + strspn(key + length, " \t");
        if (*at != '=')
            continue;
        at = read_value(at + 1 + strspn(at + 1, " \t"), value);
        if (length == strlen(name) && !strncasecmp(key, name, length))
            return value;
    }
    *value = '\0';
    return value;
}
