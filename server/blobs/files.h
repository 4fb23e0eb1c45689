/* The files that a job reads: uploads, or what a reference led to. */
#ifndef BLOBS_FILES_H
#define BLOBS_FILES_H

#include <sys/stat.h>

#include "blobs/blobs.h"

/* Twice the shards of the largest published model. Each is an open file. */
enum { MAX_FILES = 1000 };

typedef struct held_file {
    char *name;
    /* It is one of these three. */
    spool *bytes;
    int fd;             /* someone else's file, or -1 */
    struct stat opened; /* how that was when we opened it */
    qd_source remote;   /* whose reads wait for the network */
    void (*close_remote)(void *context);
} held_file;

/* All zero is empty. */
typedef struct file_set {
    held_file *items;
    size_t count;
    char *origin; /* the URL that their names are relative to, if they came from S3 or the Hub */
} file_set;

/* Each takes the spool, the descriptor or the source, even when it fails. */
bool files_add_spool(file_set *files, const char *name, spool *bytes, qd_error *error);
bool files_add_fd(file_set *files, const char *name, int fd, qd_error *error);
bool files_add_remote(file_set *files, const char *name, qd_source source,
                      void (*close_remote)(void *context), qd_error *error);
/* Takes a file of another set, which is then good only for freeing. */
bool files_move(file_set *files, held_file *file, qd_error *error);
/* Closes the file of that name, if there is one. */
void files_remove(file_set *files, const char *name);
void files_free(file_set *files);

qd_file files_at(const file_set *files, size_t index);
uint64_t files_bytes(const file_set *files);
bool files_are_remote(const file_set *files);
/* Fails if someone has written to one of them since it was opened. */
bool files_unchanged(const file_set *files, qd_error *error);

#endif
