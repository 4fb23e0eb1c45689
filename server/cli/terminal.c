#include "cli/terminal.h"

#include <locale.h>
#include <wchar.h>

int terminal_print(FILE *out, const char *text) {
    /* Not the whole process's locale, which would change what a glob matches. */
    static locale_t users;
    users = users ? users : newlocale(LC_CTYPE_MASK, "", NULL);
    locale_t usual = uselocale(users);
    int columns = 0;
    for (size_t left = strlen(text), bytes; left; text += bytes, left -= bytes) {
        wchar_t character;
        bytes = mbrtowc(&character, text, left, &(mbstate_t){0});
        int width = bytes <= left ? wcwidth(character) : 0;
        if (out && width > 0)
            fwrite(text, 1, bytes, out);
        else if (out)
            fprintf(out, "\\x%02x", (unsigned char)*text);
        bytes = width > 0 ? bytes : 1;
        columns += width > 0 ? width : (int)strlen("\\xNN");
    }
    uselocale(usual);
    return columns;
}

void terminal_say(const char *code, const char *detail) {
    terminal_print(stderr, detail);
    fprintf(stderr, " [%s]\n", code);
}
