/* The server's settings. They are read once, before any thread starts, and never change. */
#ifndef BASE_CONFIG_H
#define BASE_CONFIG_H

#include <sys/socket.h>

#include "base/common.h"

typedef struct text_list {
    char **items;
    size_t count;
} text_list;

typedef struct settings {
    char *file, *data_dir;
    struct sockaddr_storage listen;
    uint64_t workers, threads;
    const char *isa;
    text_list file_roots; /* with symbolic links resolved */
    uint64_t max_upload, max_queue, max_disk;
    moment result_ttl, drain_time;
} settings;

extern settings config;

/* From flags, then QUANTD_* variables, then the --config file, then the defaults. */
bool config_load(int argc, char **argv, qd_error *error);
void config_print_help(FILE *out);

#endif
