/* A repository as transformers and datasets name it: owner/name, without hf://. */
#ifndef REFERENCES_BARE_NAME_H
#define REFERENCES_BARE_NAME_H

#include "base/common.h"

typedef enum repository_kind { MODEL_REPOSITORY, DATASET_REPOSITORY } repository_kind;

/* Call it with what is neither a URL nor a path that exists. If that looks like such a name, this
 * adds to the error how to write it. Returns false. */
bool bare_name_hint(const char *text, repository_kind kind, qd_error *error);

#endif
