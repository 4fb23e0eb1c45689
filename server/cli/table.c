#include "cli/table.h"

#include "cli/terminal.h"

/* A longer name pushes only its own row out of line. */
enum { MAX_WIDTH = 72 };

cell text_of_size(uint64_t bytes) {
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    double size = (double)bytes;
    size_t unit = 0;
    for (; size >= 999.95; unit++)
        size /= 1000;
    cell out;
    snprintf(out.text, sizeof out.text, "%.*f %s", unit ? 1 : 0, size, units[unit]);
    return out;
}

cell size_at(const json_t *object, const char *name) {
    return text_of_size((uint64_t)json_integer_value(json_object_get(object, name)));
}

/* ---- One function for each kind of column, which may return its text in `room` ---- */

static const char *show_text(const json_t *value, cell *room) {
    (void)room;
    return json_string_value(value);
}

static const char *show_shape(const json_t *value, cell *room) {
    char *at = room->text;
    for (size_t i = 0; i < json_array_size(value); i++)
        at += sprintf(at, i ? "x%lld" : "%lld", json_integer_value(json_array_get(value, i)));
    return at == room->text ? "scalar" : room->text;
}

static const char *show_size(const json_t *value, cell *room) {
    *room = text_of_size((uint64_t)json_integer_value(value));
    return room->text;
}

static const char *show_figure(const json_t *value, cell *room) {
    snprintf(room->text, sizeof room->text, json_is_integer(value) ? "%.0f" : "%.2f",
             json_number_value(value));
    return room->text;
}

static const char *show_error(const json_t *value, cell *room) {
    snprintf(room->text, sizeof room->text, "%.2e", json_number_value(value));
    return room->text;
}

typedef struct column {
    const char *title, *field; /* of the tensor, or of its stats */
    const char *(*show)(const json_t *value, cell *room);
    bool right;
} column;

static const column columns[] = {
    {"TENSOR", "name", show_text, false},           {"SHAPE", "shape", show_shape, false},
    {"DTYPE", "original_dtype", show_text, false},  {"SCHEME", "scheme", show_text, false},
    {"GROUP", "group_size", show_figure, true},     {"SIZE", "size_bytes", show_size, true},
    {"BITS", "bits_per_weight", show_figure, true}, {"RMSE", "rmse", show_error, true},
    {"SQNR dB", "sqnr_db", show_figure, true},
};

/* NULL where the tensor has no such value. */
static const char *text_in(const column *c, const json_t *tensor, cell *room) {
    const json_t *value = json_object_get(tensor, c->field);
    value = value ? value : json_object_get(json_object_get(tensor, "stats"), c->field);
    return value && !json_is_null(value) ? c->show(value, room) : NULL;
}

/* 0 for a column that no tensor fills. */
static int width_of(const column *c, const json_t *tensors) {
    int width = 0;
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        cell room;
        const char *text = text_in(c, json_array_get(tensors, i), &room);
        int needed = text ? MAX(terminal_print(NULL, text), (int)strlen(c->title)) : 0;
        width = MAX(width, MIN(needed, MAX_WIDTH));
    }
    return width;
}

/* With a NULL tensor, the titles. */
static void print_row(const json_t *tensor, const int *widths) {
    for (size_t i = 0; i < COUNT(columns); i++) {
        if (!widths[i])
            continue;
        cell room;
        const char *text = tensor ? text_in(&columns[i], tensor, &room) : columns[i].title;
        text = text ? text : "-";
        int spare = widths[i] - terminal_print(NULL, text), gap = MAX(spare, 0);
        printf("%*s", (i ? 2 : 0) + (columns[i].right ? gap : 0), "");
        terminal_print(stdout, text);
        printf("%*s", columns[i].right ? 0 : gap, "");
    }
    putchar('\n');
}

static void print_totals(const json_t *report, size_t count) {
    const json_t *bits = json_object_get(report, "bits_per_weight");
    printf("\n%zu tensor%s, %lld values: ", count, count == 1 ? "" : "s",
           json_integer_value(json_object_get(report, "numel")));
    if (is(text_at(report, "operation"), "quantize"))
        printf("%s to ", size_at(report, "original_bytes").text);
    fputs(size_at(report, "size_bytes").text, stdout);
    printf(json_is_number(bits) ? ", %.2f bits per weight\n" : "\n", json_number_value(bits));
}

void table_print(const json_t *report) {
    const json_t *tensors = json_object_get(report, "tensors");
    int widths[COUNT(columns)];
    for (size_t i = 0; i < COUNT(columns); i++)
        widths[i] = width_of(&columns[i], tensors);
    print_row(NULL, widths);
    for (size_t i = 0; i < json_array_size(tensors); i++)
        print_row(json_array_get(tensors, i), widths);
    print_totals(report, json_array_size(tensors));
}
