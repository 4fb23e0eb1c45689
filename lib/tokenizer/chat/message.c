#include "tokenizer/chat/message.h"

#include "formats/json/json.h"
#include "formats/json/settings.h"

#define THINK "<think>"
#define END_THINK "</think>"
#define NOT_RENDERED ", which quantd does not render" QD_USE_THE_CLIENT

bool qd_is_filled(const json_t *value) {
    const char *text = json_string_value(value);
    return text ? *text && strcmp(text, "[]") != 0 && strcmp(text, "{}") != 0
                : json_array_size(value) || json_object_size(value);
}

static bool is_text(const json_t *value) {
    return json_is_string(value) && !qd_json_is_not_finite(value);
}

static const json_t *either(const json_t *source, const char *name, const char *other) {
    return qd_setting(source, qd_setting(source, name) ? name : other);
}

bool qd_is_message(const json_t *value) {
    return !qd_setting(value, "text") &&
           ((qd_setting(value, "role") && json_object_get(value, "content")) ||
            (qd_setting(value, "from") && json_object_get(value, "value")));
}

/* QD_ROLE_COUNT for any other. */
static qd_role role_of(const json_t *source) {
    static const char *const names[] = {"system", "user", "assistant"}, *const sharegpt[] = {
                                                                            "system", "human",
                                                                            "gpt"};
    qd_role role = QD_ROLE_SYSTEM;
    for (; role < QD_ROLE_COUNT; role++)
        if (qd_setting(source, "role") ? qd_setting_is(source, "role", names[role])
                                       : qd_setting_is(source, "from", names[role]) ||
                                             qd_setting_is(source, "from", sharegpt[role]))
            break;
    return role;
}

bool qd_is_system_message(const json_t *value) { return role_of(value) == QD_ROLE_SYSTEM; }

static bool read_role(const json_t *source, const char *place, qd_message *m, qd_error *error) {
    static const char *const tool_fields[] = {"tool_calls", "tool_responses", "function_call",
                                              "tools"};
    const char *name = json_string_value(either(source, "role", "from"));
    if (!name)
        return qd_fail(error, QD_MALFORMED_FILE,
                       "%s has no `role`; a message needs `role` and `content`, or `from` and "
                       "`value`",
                       place);
    m->role = role_of(source);
    if (m->role == QD_ROLE_COUNT)
        return qd_fail(error, QD_UNSUPPORTED_MODEL, "%s has the role '%.40s'" NOT_RENDERED, place,
                       name);
    for (size_t i = 0; i < QD_COUNT(tool_fields); i++)
        if (qd_is_filled(qd_setting(source, tool_fields[i])))
            return qd_fail(error, QD_UNSUPPORTED_MODEL, "%s has `%s`" NOT_RENDERED, place,
                           tool_fields[i]);
    return true;
}

static bool append_part(qd_span text, const qd_chat_format *f, qd_message *m, qd_error *error) {
    bool strips = f->stripped == QD_STRIPS_PARTS && m->role != QD_ROLE_SYSTEM;
    return qd_span_append(&m->bytes, strips ? qd_span_strip(text, QD_BOTH_ENDS, 0) : text, error);
}

/* Templates disagree on several parts in a system message, and on a separator by an empty part. */
static bool read_parts(const json_t *parts, const qd_chat_format *f, const char *place,
                       qd_message *m, qd_error *error) {
    size_t count = json_array_size(parts);
    if (m->role == QD_ROLE_SYSTEM && count != 1)
        return qd_fail(error, QD_UNSUPPORTED_MODEL,
                       "%s is a system message of %zu parts" NOT_RENDERED, place, count);
    for (size_t i = 0; i < count; i++) {
        const json_t *part = json_array_get(parts, i), *text = qd_setting(part, "text");
        if (!qd_setting_is(part, "type", "text") || !is_text(text))
            return qd_fail(error, QD_UNSUPPORTED_MODEL,
                           "%s has a part that is not text; keep only the parts of the form "
                           "{\"type\": \"text\", \"text\": ...}",
                           place);
        if (f->between_parts && count > 1 && !json_string_length(text))
            return qd_fail(error, QD_UNSUPPORTED_MODEL, "%s has an empty part" NOT_RENDERED, place);
        if ((i && f->between_parts &&
             !qd_span_append(&m->bytes, qd_span_of_text(f->between_parts), error)) ||
            !append_part(qd_span_of_json(text), f, m, error))
            return false;
    }
    return true;
}

static bool read_content(const json_t *source, const qd_chat_format *f, const char *place,
                         qd_message *m, qd_error *error) {
    const json_t *content = either(source, "content", "value");
    m->is_listed = json_is_array(content);
    if (!m->is_listed && !is_text(content))
        return qd_fail(error, QD_MALFORMED_FILE,
                       "%s has no `%s` that is a string or a list of parts", place,
                       qd_setting(source, "role") ? "content" : "value");
    if (m->is_listed ? !read_parts(content, f, place, m, error)
                     : !append_part(qd_span_of_json(content), f, m, error))
        return false;
    m->text = qd_span_of(&m->bytes);
    if (f->stripped == QD_STRIPS_CONTENT)
        m->text = qd_span_strip(m->text, QD_BOTH_ENDS, 0);
    for (size_t i = 0; i < QD_COUNT(f->refused); i++)
        if (f->refused[i] && qd_span_find(m->text, f->refused[i]))
            return qd_fail(error, QD_UNSUPPORTED_MODEL, "%s holds '%s'" NOT_RENDERED, place,
                           f->refused[i]);
    return true;
}

/* As Python's text.split(mark)[-1]. */
static qd_span after_last(qd_span text, const char *mark) {
    for (const char *at; (at = qd_span_find(text, mark));)
        text.start = at + strlen(mark);
    return text;
}

static void read_thought(const json_t *source, const qd_chat_format *f, qd_message *m) {
    /* transformers gives a template the first of these, under the name that it reads. */
    static const char *const fields[] = {"reasoning_content", "thinking", "reasoning"};
    bool is_given = false;
    for (size_t i = 0; i < QD_COUNT(fields) && !is_given; i++) {
        const json_t *field = qd_setting(source, fields[i]);
        if (is_text(field))
            m->thought = qd_span_of_json(field), is_given = true;
    }
    const char *end = qd_span_find(m->text, END_THINK);
    if (end && f->think_tags == QD_SPLITS_TAGS && !is_given) {
        qd_span before = qd_span_strip((qd_span){m->text.start, end}, QD_RIGHT_END, '\n');
        m->thought = qd_span_strip(after_last(before, THINK), QD_LEFT_END, '\n');
        m->text = qd_span_strip(after_last(m->text, END_THINK), QD_LEFT_END, '\n');
    } else if (end && f->think_tags == QD_DROPS_TO_LAST_TAG) {
        m->text = after_last(m->text, END_THINK);
    } else if (end && f->think_tags == QD_DROPS_TO_FIRST_TAG) {
        m->text.start = end + strlen(END_THINK);
    }
    m->has_thought = m->thought.start < m->thought.end || (is_given && f->counts_empty_thought);
}

bool qd_read_message(const json_t *source, const qd_chat_format *format, const char *place,
                     qd_message *m, qd_error *error) {
    *m = (qd_message){.text = qd_span_of_text(""), .thought = qd_span_of_text("")};
    if (!read_role(source, place, m, error) || !read_content(source, format, place, m, error))
        return false;
    if (m->role == QD_ROLE_ASSISTANT)
        read_thought(source, format, m);
    return true;
}
