/* The server's settings. They are read once, before any thread starts, and never change. */
#ifndef BASE_CONFIG_H
#define BASE_CONFIG_H

#include <sys/socket.h>

#include "base/common.h"

typedef struct place_to_listen {
    struct sockaddr_storage address;
    char name[256]; /* its host, as it was written */
} place_to_listen;

enum { MOST_THREADS = 1024 };

typedef enum duties { SERVES = 1, WORKS = 2 } duties;

typedef struct settings {
    bool checks_health; /* in place of serving */
    char *file, *data_dir;
    place_to_listen listen;
    char *api_keys_file, *tls_cert, *tls_key, *webhook_secret_file;
    bool no_auth;
    uint64_t workers, threads;
    const char *isa;
    text_list file_roots; /* with symbolic links resolved */
    uint64_t max_upload, max_queue, max_disk, max_memory, max_connections, max_attempts, min_rate;
    moment result_ttl, drain_time, network_timeout, idle_timeout;
    text_list allowed_hosts; /* HOST or HOST:PORT; those of the endpoints too */
    text_list s3_buckets;

    char *database;   /* a URL; NULL for SQLite, and so for a server that is no replica */
    char *blob_store; /* a URL; NULL for the data folder */
    duties role;
    moment lease;

    /* From the variables that other tools read too. All but the first two may be NULL. */
    char *hf_endpoint, *s3_region, *s3_endpoint; /* no endpoint ends in a slash */
    char *hf_token_header, *s3_token_header;
    char *s3_key_id, *s3_secret; /* both or neither */
    char *ca_file;
} settings;

extern settings config;

/* From flags, then QUANTD_* variables, then the --config file, then the defaults. */
bool config_load(int argc, char **argv, qd_error *error);
void config_print_help(FILE *out);

#endif
