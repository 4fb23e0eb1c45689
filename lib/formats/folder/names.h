/* What the name of a file in a model's folder says about it. */
#ifndef QD_FORMATS_FOLDER_NAMES_H
#define QD_FORMATS_FOLDER_NAMES_H

#include "core/base.h"

#define QD_CONFIG_NAME "config.json"
#define QD_INDEX "*.index.json"
#define QD_PART_NUMBER "-[0-9][0-9][0-9][0-9][0-9]"
#define QD_SPLIT_GGUF "*" QD_PART_NUMBER "-of" QD_PART_NUMBER ".gguf"

const char *qd_base_name(const char *path);
/* Hidden files, such as macOS's ._ twins, and those of other folders never match. */
bool qd_name_matches(const char *glob, const char *name);
bool qd_is_extra(const char *name);
bool qd_is_later_part(const char *name);

#endif
