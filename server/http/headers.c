#include "http/headers.h"

#define BOUNDARY "boundary="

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

bool header_mend_boundary(char *content_type, qd_error *error) {
    char *found = strcasestr(content_type, BOUNDARY);
    if (!found)
        return qd_fail(error, QD_MALFORMED_FILE,
                       "the Content-Type is multipart/form-data, but has no boundary");
    char *value = mempcpy(found, BOUNDARY, strlen(BOUNDARY));
    if (*value == '"')
        memmove(value, value + 1, strlen(value));
    size_t length = strcspn(value, "\";");
    while (length && value[length - 1] == ' ')
        length--;
    value[length] = '\0';
    return (length >= MIN_BOUNDARY && length <= MAX_BOUNDARY) ||
           qd_fail(error, QD_MALFORMED_FILE,
                   "the multipart boundary must have %d to %d characters, not %zu", MIN_BOUNDARY,
                   MAX_BOUNDARY, length);
}
