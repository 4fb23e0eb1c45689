/* The server's settings. They are read once, before any thread starts, and never change. */
#ifndef BASE_CONFIG_H
#define BASE_CONFIG_H

#include <sys/socket.h>

#include "base/common.h"

typedef struct listen_address {
    struct sockaddr_storage address;
    char name[256]; /* its host, as it was written */
} listen_address;

enum { MAX_THREADS = 1024 };

typedef enum replica_role { SERVES = 1, WORKS = 2 } replica_role;

typedef struct settings {
    bool checks_health; /* in place of serving */
    char *file, *data_dir;
    listen_address listen;
    char *api_keys_file, *tls_cert, *tls_key, *webhook_secret_file;
    bool no_auth;
    uint64_t workers, threads;
    const char *isa;
    text_list file_roots; /* with symbolic links resolved */
    uint64_t max_upload, max_queue, max_disk, max_memory, max_connections, max_attempts, min_rate;
    uint64_t max_cache;
    uint64_t quota_jobs, quota_bytes, quota_rate; /* the first two are 0 unless they were given */
    moment result_ttl, drain_time, network_timeout, idle_timeout;
    text_list allowed_hosts; /* HOST or HOST:PORT; those of the endpoints too */
    text_list s3_buckets;
    text_list hf_destinations; /* OWNER or OWNER/NAME: where the next may write */
    char *hf_write_token_file, *hf_write_token;

    char *database;   /* a URL; NULL for SQLite, and so for a server that is no replica */
    char *blob_store; /* a URL; NULL for the data folder */
    replica_role role;
    moment lease;

    /* From the variables that other tools read too. All but the first two may be NULL. */
    char *hf_endpoint, *s3_region, *s3_endpoint; /* no endpoint ends in a slash */
    char *hf_token_header;
    char *s3_key_id, *s3_secret, *s3_token; /* the first two go together */
    char *role_arn, *role_session, *identity_file, *sts_endpoint;
    char *container_url, *container_token, *container_token_file;
    char *ca_file;
} settings;

extern settings config;

/* From flags, then QUANTD_* variables, then the --config file, then the defaults. */
bool config_load(int argc, char **argv, qd_error *error);
void config_print_help(FILE *out);

#endif
