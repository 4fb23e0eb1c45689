/* Text that can be read only once: standard input, a FIFO, or a shell's process substitution. */
#ifndef CLI_STREAMS_H
#define CLI_STREAMS_H

#include "blobs/files.h"

/* The path of standard input, and the name of every such file. */
#define STREAM_NAME "-"

bool is_stream(const char *path);
/* Reads it to its end, into the scratch folder. */
bool stream_open(const char *path, file_set *files, qd_error *error);

#endif
