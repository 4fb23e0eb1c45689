#include "core/base.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

bool qd_fail(qd_error *error, const char *code, const char *format, ...) {
    char detail[sizeof error->detail]; /* the arguments may point into `error` */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    memcpy(error->detail, detail, strlen(detail) + 1);
    error->code = code;
    return false;
}

bool qd_fail_errno(qd_error *error, const char *action) {
    bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
    char cause[128];
    return qd_fail(error, full ? QD_DISK_FULL : QD_IO_ERROR, "cannot %s: %s", action,
                   strerror_r(errno, cause, sizeof cause));
}

bool qd_fail_memory(qd_error *error) { return qd_fail(error, QD_OUT_OF_MEMORY, "out of memory"); }

bool qd_error_is(const qd_error *error, const char *code) {
    return error->code && strcmp(error->code, code) == 0;
}

bool qd_blame(qd_error *error, const char *kind, const char *name) {
    return qd_fail(error, error->code, "%s '%.200s': %s", kind, name, error->detail);
}

char *qd_trim(char *text) {
    static const char space[] = " \t\r\n\v\f";
    for (size_t length = strlen(text); length && strchr(space, text[length - 1]); length--)
        text[length - 1] = '\0';
    return text + strspn(text, space);
}

void *qd_allocate(size_t count, size_t size, qd_error *error) {
    void *memory = calloc(QD_MAX(count, 1), size);
    if (!memory)
        qd_fail_memory(error);
    return memory;
}

/* A program that meters malloc would not see what vasprintf allocates. */
char *qd_format(qd_error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = qd_allocate(length < 0 ? SIZE_MAX : (size_t)length + 1, 1, error);
    va_start(arguments, format);
    if (text)
        vsnprintf(text, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return text;
}

void *qd_list_extend(qd_list *list, size_t count, size_t size, qd_error *error) {
    if (!list->items || count > list->capacity - list->count) {
        size_t capacity = QD_MAX(list->count + count, 2 * list->capacity) + 1;
        void *items = reallocarray(list->items, capacity, size);
        if (!items) {
            qd_fail_memory(error);
            return NULL;
        }
        list->items = items;
        list->capacity = capacity;
    }
    void *added = memset((char *)list->items + list->count * size, 0, count * size);
    list->count += count;
    return added;
}
