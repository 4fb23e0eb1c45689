#include "plan/options/suggest.h"

#include <ctype.h>

#include "core/base.h"

enum { LONGEST = 32 };

/* Levenshtein's distance, ignoring case. */
void qd_suggest(qd_suggestion *suggestion, const char *candidate) {
    size_t length = strnlen(suggestion->word, LONGEST), row[LONGEST + 1];
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (const char *letter = candidate; *letter; letter++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replace =
                diagonal + (tolower((unsigned char)suggestion->word[j - 1]) != *letter);
            diagonal = row[j];
            row[j] = QD_MIN(replace, QD_MIN(row[j], row[j - 1]) + 1);
        }
    }
    if (!suggestion->best || row[length] < suggestion->distance) {
        suggestion->best = candidate;
        suggestion->distance = row[length];
    }
}
