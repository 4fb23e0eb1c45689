#include "tokenizer/text/records.h"

#include <stdio.h>

#include "formats/json/json.h"
#include "tokenizer/text/columns.h"

/* Stanford Alpaca's prompt, which is what base models are tuned with on such data. */
#define ALPACA_TASK "Below is an instruction that describes a task"
#define ALPACA_INPUT ", paired with an input that provides further context"
#define ALPACA_REQUEST                                                                             \
    ". Write a response that appropriately completes the request.\n\n### Instruction:\n"

bool qd_check_utf8(qd_span text, const char *place, qd_error *error) {
    const char *bad = qd_utf8_valid_end(text);
    return bad == text.end ||
           qd_fail(error, QD_MALFORMED_FILE,
                   "%s is not valid UTF-8: its byte %td is 0x%02x; save the file as UTF-8", place,
                   bad - text.start, (uint8_t)*bad);
}

bool qd_close_document(qd_records *r, qd_error *error) {
    int64_t eos = r->renderer->tokenizer->specials[QD_EOS];
    if (!r->chunker.ids->count || r->ends_in_chat || eos < 0)
        return true;
    uint32_t *room = qd_list_extend(r->chunker.ids, 1, sizeof *room, error);
    if (room)
        *room = (uint32_t)eos;
    return room != NULL;
}

static bool add_text(qd_records *r, qd_span text, bool is_chat, qd_error *error) {
    if (text.start == text.end)
        return true;
    bool ok = qd_close_document(r, error) && qd_encode_rest(&r->chunker, text, error);
    r->ends_in_chat = is_chat;
    return ok;
}

static bool add_chat(qd_records *r, const json_t *messages, qd_error *error) {
    qd_list text = {0};
    bool ok = !json_array_size(messages) ||
              (qd_render_chat(r->renderer, messages, r->place, &text, error) &&
               add_text(r, qd_span_of(&text), true, error));
    free(text.items);
    return ok;
}

/* ---- Records as lists of messages ---- */

static bool is_no_text(const qd_records *r, qd_column column, qd_error *error) {
    return qd_fail(error, QD_MALFORMED_FILE,
                   "the `%.60s` of %s is not a string or a list of messages", column.name,
                   r->place);
}

/* The list that a string holds as JSON, as a cell of CSV does. `*list` is NULL if it holds none. */
static bool parse_list(const json_t *cell, json_t **list, qd_error *error) {
    qd_span text = qd_span_of_json(cell);
    *list = NULL;
    if (text.start[strspn(text.start, " \t\r\n")] != '[')
        return true;
    qd_source source = qd_source_memory(text.start, qd_span_length(text));
    *list = qd_read_python_json(&source, JSON_ALLOW_NUL, error);
    return *list || qd_error_is(error, QD_INVALID_JSON);
}

static bool is_no_list(const qd_records *r, const char *name, const char *items, qd_error *error) {
    return qd_fail(error, QD_MALFORMED_FILE,
                   "the `%s` of %s is not a list of %s in JSON; save the chats as JSON Lines", name,
                   r->place, items);
}

/* This is what pandas writes into CSV for a list of messages. */
static bool is_python_chat(const json_t *cell) {
    const char *text = qd_span_of_json(cell).start;
    return !strncmp(text, "[{'", 3) && strstr(text, "'role': '") && strstr(text, "'content': ");
}

/* Puts the list in place of a string that holds messages. The caller releases `*list`. */
static bool unquote(const qd_records *r, qd_layout_of_text layout, qd_column *column, json_t **list,
                    qd_error *error) {
    if (!json_is_string(column->value) || layout == QD_ONE_COLUMN || layout == QD_ALPACA)
        return true;
    if (!parse_list(column->value, list, error))
        return false;
    if (*list && (layout == QD_MESSAGES || qd_is_message(json_array_get(*list, 0))))
        column->value = *list;
    else if (layout == QD_MESSAGES || is_python_chat(column->value))
        return is_no_list(r, column->name, "messages", error);
    return true;
}

/* A string is one message of this role, and a list has messages already. */
static bool append_column(const qd_records *r, json_t *messages, const char *role, qd_column column,
                          qd_error *error) {
    if (!json_is_string(column.value) && !json_is_array(column.value))
        return is_no_text(r, column, error);
    return !(json_is_array(column.value)
                 ? json_array_extend(messages, column.value)
                 : json_array_append_new(
                       messages, json_pack("{sssO}", "role", role, "content", column.value))) ||
           qd_fail_memory(error);
}

static bool append_history(const qd_records *r, json_t *messages, const json_t *cell,
                           qd_error *error) {
    json_t *parsed = NULL;
    if (!qd_is_filled(cell))
        return true;
    if (!parse_list(cell, &parsed, error))
        return false;
    const json_t *pairs = parsed ? parsed : cell;
    bool ok = json_is_array(pairs) || is_no_list(r, "history", "pairs", error);
    for (size_t i = 0; ok && i < 2 * json_array_size(pairs); i++)
        ok = append_column(
            r, messages, i % 2 ? "assistant" : "user",
            (qd_column){"history", json_array_get(json_array_get(pairs, i / 2), i % 2)}, error);
    json_decref(parsed);
    return ok;
}

/* LLaMA-Factory keeps the system prompt in a column, and earlier turns as pairs in another. */
static bool append_context(const qd_records *r, json_t *messages, json_t *record, qd_columns c,
                           qd_error *error) {
    qd_column system = {"system", qd_column_value(record, "system")};
    bool ok = !json_string_length(system.value) ||
              qd_is_system_message(json_array_get(c.first.value, 0)) ||
              append_column(r, messages, "system", system, error);
    return ok && (!c.answer.value ||
                  append_history(r, messages, qd_column_value(record, "history"), error));
}

static bool add_as_chat(qd_records *r, json_t *record, qd_columns c, qd_error *error) {
    static const char *const settings[] = {"tools", "functions", "chat_template_kwargs"};
    for (size_t i = 0; i < QD_COUNT(settings); i++)
        if (qd_is_filled(qd_column_value(record, settings[i])))
            return qd_fail(error, QD_UNSUPPORTED_MODEL,
                           "%s has `%s`, which quantd does not render" QD_USE_THE_CLIENT, r->place,
                           settings[i]);
    json_t *messages = json_array();
    bool ok = (messages || qd_fail_memory(error)) &&
              append_context(r, messages, record, c, error) &&
              append_column(r, messages, "user", c.first, error) &&
              (!c.answer.value || append_column(r, messages, "assistant", c.answer, error)) &&
              add_chat(r, messages, error);
    json_decref(messages);
    return ok;
}

/* ---- A prompt and its answer, both strings ---- */

static bool join(qd_list *text, const qd_span *pieces, size_t count, qd_error *error) {
    for (size_t i = 0; i < count; i++)
        if (!qd_span_append(text, pieces[i], error))
            return false;
    return true;
}

#define JOIN(text, error, ...)                                                                     \
    join(text, (qd_span[]){__VA_ARGS__}, QD_COUNT(((qd_span[]){__VA_ARGS__})), error)

static qd_span text_if(bool condition, const char *text) {
    return qd_span_of_text(condition ? text : "");
}

enum { INTEGER_BYTES = 24 };

/* An integer is written into `digits`. A fraction is refused, as its spelling is lost. */
static bool find_input(const qd_records *r, json_t *record, char digits[INTEGER_BYTES],
                       qd_span *input, qd_error *error) {
    const char *name = qd_column_value(record, "input") ? "input" : "context";
    const json_t *value = qd_column_value(record, name);
    *input = qd_span_of_json(value);
    if (json_is_integer(value)) {
        snprintf(digits, INTEGER_BYTES, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
        *input = qd_span_of_text(digits);
    }
    return !(json_is_real(value) || json_is_boolean(value) || json_array_size(value) ||
             json_object_size(value)) ||
           qd_fail(error, QD_MALFORMED_FILE,
                   "the `%s` of %s is not a string or an integer; save it as a string", name,
                   r->place);
}

static bool add_alpaca_as_chat(qd_records *r, json_t *record, qd_columns c, qd_span input,
                               qd_list *text, qd_error *error) {
    if (!JOIN(text, error, qd_span_of_json(c.first.value), text_if(input.start < input.end, "\n\n"),
              input))
        return false;
    c.first.value = json_stringn_nocheck(text->items, text->count);
    bool ok = c.first.value ? add_as_chat(r, record, c, error) : qd_fail_memory(error);
    json_decref(c.first.value);
    return ok;
}

static bool write_alpaca_prompt(qd_columns c, qd_span input, qd_list *text, qd_error *error) {
    bool has_input = input.start < input.end;
    return JOIN(text, error, qd_span_of_text(ALPACA_TASK), text_if(has_input, ALPACA_INPUT),
                qd_span_of_text(ALPACA_REQUEST), qd_span_of_json(c.first.value),
                text_if(has_input, "\n\n### Input:\n"), input,
                qd_span_of_text("\n\n### Response:\n"));
}

/* With no template, or with the turn markers in the prompt already, the two make a document. */
static bool add_pair(qd_records *r, json_t *record, qd_columns c, qd_error *error) {
    qd_span prompt = qd_span_of_json(c.first.value);
    bool is_chat =
             qd_chat_template(r->renderer->tokenizer) && !qd_has_turn_marker(r->renderer, prompt),
         is_alpaca = c.layout == QD_ALPACA;
    if (is_chat && !is_alpaca)
        return add_as_chat(r, record, c, error);
    char digits[INTEGER_BYTES];
    qd_span input = qd_span_of_text("");
    if (is_alpaca && !find_input(r, record, digits, &input, error))
        return false;
    qd_list text = {0};
    bool ok = is_chat ? add_alpaca_as_chat(r, record, c, input, &text, error)
                      : (is_alpaca && !qd_chat_template(r->renderer->tokenizer)
                             ? write_alpaca_prompt(c, input, &text, error)
                             : qd_span_append(&text, prompt, error)) &&
                            qd_span_append(&text, qd_span_of_json(c.answer.value), error) &&
                            add_text(r, qd_span_of(&text), false, error);
    free(text.items);
    return ok;
}

static bool add_columns(qd_records *r, json_t *record, qd_columns c, qd_error *error) {
    bool is_string = json_is_string(c.first.value);
    if (is_string && c.layout == QD_ONE_COLUMN)
        return add_text(r, qd_span_of_json(c.first.value), false, error);
    if (is_string && json_is_string(c.answer.value))
        return add_pair(r, record, c, error);
    if (json_array_size(c.first.value) && !json_is_object(json_array_get(c.first.value, 0)))
        return is_no_text(r, c.first, error);
    return add_as_chat(r, record, c, error);
}

bool qd_add_record(qd_records *r, json_t *record, qd_error *error) {
    if (qd_is_null(record))
        return true;
    if (json_is_string(record))
        return add_text(r, qd_span_of_json(record), false, error);
    if (json_is_array(record) &&
        (!json_array_size(record) || qd_is_message(json_array_get(record, 0))))
        return add_chat(r, record, error);
    if (!json_is_object(record))
        return qd_fail(
            error, QD_MALFORMED_FILE,
            "%s is not an object, a string or a list of messages; token ids must be .npy",
            r->place);
    qd_columns c;
    json_t *first = NULL, *answer = NULL;
    bool ok = qd_find_columns(record, r->field, r->place, &c, error) &&
              unquote(r, c.layout, &c.first, &first, error) &&
              unquote(r, c.layout, &c.answer, &answer, error) &&
              (c.layout == QD_NO_TEXT || add_columns(r, record, c, error));
    json_decref(first);
    json_decref(answer);
    return ok;
}
