/* What the name of a file in a model's folder says about it. A name is a path from the top of the
 * folder. One that ends in a slash stands for a subfolder whose files are not listed. */
#ifndef QD_FORMATS_FOLDER_NAMES_H
#define QD_FORMATS_FOLDER_NAMES_H

#include "core/base.h"

#define QD_CONFIG_NAME "config.json"
#define QD_ADAPTER_CONFIG_NAME "adapter_config.json"
#define QD_CARD_NAME "README.md"
#define QD_ONNX_FILE "*.onnx"
#define QD_PART_NUMBER "-[0-9][0-9][0-9][0-9][0-9]"
#define QD_SPLIT_GGUF "*" QD_PART_NUMBER "-of" QD_PART_NUMBER ".gguf"

typedef enum qd_file_kind {
    QD_FILE_IGNORED,  /* hidden files, the model card and pictures, which no loader reads */
    QD_FILE_TRAINING, /* what a training run needs to go on, and its logs */
    QD_FILE_ADAPTER,  /* PEFT's weights or config, at the top */
    QD_FILE_WEIGHTS,  /* in any format, or their index */
    QD_FILE_SETTINGS, /* at the top, and known to be read by loaders: config, tokenizer; licence */
    QD_FILE_OTHER,
} qd_file_kind;

qd_file_kind qd_kind_of_file(const char *name);

const char *qd_base_name(const char *path);
/* Hidden files, such as macOS's ._ twins, and those of other folders never match. */
bool qd_name_matches(const char *glob, const char *name);
/* Whether the name can go into a result, and so into tar headers, URLs and other file systems. */
bool qd_is_portable(const char *name);
/* Whether a path that a file gives is relative, and never leads out of its folder. */
bool qd_stays_inside(const char *path);
bool qd_is_index(const char *name);
/* Whether it is a part of a split GGUF other than the first. */
bool qd_is_later_part(const char *name);

#endif
