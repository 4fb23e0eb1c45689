#include "net/xml.h"

#include <expat.h>

typedef struct reader {
    XML_Parser parser;
    json_t *document;
    char path[256];
    char text[16 << 10]; /* the longest is a session token, of a few thousand bytes */
    bool failed;
} reader;

static void add(reader *r, char *to, size_t room, const char *text, size_t bytes) {
    size_t used = strlen(to);
    r->failed |= used + bytes >= room;
    if (r->failed)
        XML_StopParser(r->parser, false);
    else
        *(char *)mempcpy(to + used, text, bytes) = '\0';
}

static void begin_element(void *context, const char *name, const char **attributes) {
    (void)attributes;
    reader *r = context;
    add(r, r->path, sizeof r->path, "/", 1);
    add(r, r->path, sizeof r->path, name, strlen(name));
    *r->text = '\0';
}

static void take_text(void *context, const char *text, int bytes) {
    reader *r = context;
    add(r, r->text, sizeof r->text, text, (size_t)bytes);
}

static void end_element(void *context, const char *name) {
    (void)name;
    reader *r = context;
    if (r->failed)
        return;
    if (!json_object_get(r->document, r->path))
        json_object_set_new(r->document, r->path, json_array());
    r->failed = json_array_append_new(json_object_get(r->document, r->path), json_string(r->text));
    *strrchr(r->path, '/') = *r->text = '\0';
}

json_t *xml_read(const char *text, size_t bytes) {
    reader r = {XML_ParserCreate(NULL), json_object(), .failed = false};
    /* S3 keeps a slow request alive with spaces, which XML forbids before its declaration. */
    size_t blank = text ? strspn(text, " \r\n") : 0;
    if (r.parser && text) {
        XML_SetUserData(r.parser, &r);
        XML_SetElementHandler(r.parser, begin_element, end_element);
        XML_SetCharacterDataHandler(r.parser, take_text);
    }
    bool ok = r.parser && text &&
              XML_Parse(r.parser, text + blank, (int)(bytes - blank), true) == XML_STATUS_OK;
    XML_ParserFree(r.parser);
    if (ok && !r.failed)
        return r.document;
    json_decref(r.document);
    return NULL;
}

const char *xml_text(const json_t *document, const char *path, size_t index) {
    return json_string_value(json_array_get(json_object_get(document, path), index));
}
