#include "jobs/reports/scales.h"

enum { STEP = 4096 };
enum { SCALES, ZERO_POINTS, OFFSETS };

bool scale_printer_init(scale_printer *self, const qd_checkpoint *result, const char *name,
                        qd_error *error) {
    *self = (scale_printer){.result = result};
    if (!qd_checkpoint_find(result, name, &self->index))
        return qd_fail(error, NOT_FOUND, "the result has no tensor '%.200s'", name);
    qd_tensor_info info;
    qd_checkpoint_tensor(result, self->index, &info);
    self->count = info.scale_count;
    self->lists = info.has_offsets ? OFFSETS + 1 : OFFSETS;
    return true;
}

void print_real(FILE *out, double value) {
    char text[32];
    int length = snprintf(text, sizeof text, "%.9g", value);
    fputs_unlocked(strchr(text, 'n') ? "null" : text, out);
    if (strspn(text, "-0123456789") == (size_t)length)
        fputs_unlocked(".0", out);
}

bool scale_printer_step(scale_printer *self, FILE *out, qd_error *error) {
    static const char *const names[] = {"scales", "zero_points", "offsets"};
    qd_scale scales[STEP];
    size_t count = MIN(STEP, self->count - self->printed);
    if (!qd_checkpoint_scales(self->result, self->index, self->printed, count, scales, error))
        return false;
    if (!self->printed)
        fprintf(out, ",\"%s\":[", names[self->list]);
    for (size_t i = 0; i < count; i++) {
        if (self->printed++)
            fputc_unlocked(',', out);
        if (self->list != ZERO_POINTS)
            print_real(out, (double)(self->list == SCALES ? scales[i].scale : scales[i].offset));
        else if (scales[i].zero_point)
            fprintf(out, "%d", scales[i].zero_point);
        else
            fputc_unlocked('0', out);
    }
    if (self->printed == self->count) {
        self->printed = 0;
        self->done = ++self->list == self->lists;
        fputs(self->done ? "]}" : "]", out);
    }
    return true;
}
