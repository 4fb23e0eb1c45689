/* Reading and writing JSON documents, within a limit on their memory. */
#ifndef QD_FORMATS_JSON_JSON_H
#define QD_FORMATS_JSON_JSON_H

#include <jansson.h>

#include "core/shape.h"

/* The bytes and a NUL, with spaces for a byte order mark. The caller frees them. */
char *qd_read_text(const qd_source *source, uint64_t offset, uint64_t bytes, qd_error *error);
json_t *qd_parse_json(const char *text, size_t bytes, size_t flags, qd_error *error);
/* About how much memory the first value of `text` takes once it is parsed. */
size_t qd_json_tree_bytes(const char *text);
/* Refuses a tree that is large, and out of proportion to its text. */
bool qd_json_check_tree(size_t tree_bytes, size_t text_bytes, qd_error *error);
/* Reads, checks and parses a document. An integer past 64 bits becomes a real. */
json_t *qd_read_json(const qd_source *source, uint64_t offset, uint64_t bytes, size_t flags,
                     qd_error *error);

/* The same for a whole file that Python's json module wrote, which may hold NaN, Infinity and
 * -Infinity. jansson has no such numbers, so each becomes a marked string. */
json_t *qd_read_python_json(const qd_source *source, size_t flags, qd_error *error);
/* Whether a value is one of those strings. */
bool qd_json_is_not_finite(const json_t *value);
/* Writes a document, with those strings as numbers again. The caller frees the text. */
char *qd_dump_python_json(const json_t *json, size_t flags, qd_error *error);

/* Counts the members of the object in `text` without parsing it. */
size_t qd_json_count_members(char *text);
/* qd_read_json() for a text that has been read, and which it may change. */
json_t *qd_check_and_parse_json(char *text, size_t bytes, size_t flags, qd_error *error);

/* These write an object's compact text into a list of char, a member at a time, so that a large
 * object never needs a tree. The first takes `value`, which is NULL for lack of memory. */
bool qd_json_put_member(qd_list *text, const char *key, json_t *value, size_t flags,
                        qd_error *error);
bool qd_json_put_text(qd_list *text, const char *more, qd_error *error);

json_t *qd_shape_json(const qd_shape *shape);
/* The same for a message. Returns `text`. */
enum { QD_SHAPE_TEXT = 96 };
const char *qd_shape_text(const qd_shape *shape, char text[QD_SHAPE_TEXT]);
bool qd_shape_from_json(const json_t *list, qd_shape *shape, qd_error *error);

#endif
