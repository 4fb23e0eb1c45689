/* The files that a result puts beside OUT: a split GGUF's parts, or an ONNX model's data. */
#ifndef CLI_COMPANIONS_H
#define CLI_COMPANIONS_H

#include "base/common.h"

/* The path of the part that the result calls `name`. The caller frees it. */
char *part_path(const char *out, const char *name);
/* Adds the paths of all parts that are there under OUT's name, of any count, first parts first. */
bool parts_find(const char *out, text_list *found, qd_error *error);
/* Whether the file at `model` is an ONNX model that keeps weights in `name`, beside it. */
bool onnx_names_data(const char *model, const char *name);

#endif
