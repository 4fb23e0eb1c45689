/* Moving about in the text of JSON, which ends with a NUL and need not be valid. */
#ifndef QD_FORMATS_JSON_TEXT_H
#define QD_FORMATS_JSON_TEXT_H

#include "formats/json/json.h"

static inline char *qd_json_past_space(char *at) {
    while (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')
        at++;
    return at;
}

static inline bool qd_json_is_number(const char *at) {
    return *at == '-' || (*at >= '0' && *at <= '9');
}

/* The comma, colon, closing bracket or NUL that follows the value at `at`. */
char *qd_json_past_value(char *at);
/* The value of the member that follows the brace or comma at `at`; NULL if none does. */
char *qd_json_next_member(char *at);

#endif
