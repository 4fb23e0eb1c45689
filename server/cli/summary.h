/* A job in a few lines: what it wrote, how large that is, and what the model lost. */
#ifndef CLI_SUMMARY_H
#define CLI_SUMMARY_H

#include "base/common.h"

void summary_print(const json_t *report);

#endif
