/* The lines after the table: what a run would cost, what the model lost, and what was written. */
#ifndef CLI_SUMMARY_H
#define CLI_SUMMARY_H

#include "base/common.h"

void summary_print(const json_t *report);

#endif
