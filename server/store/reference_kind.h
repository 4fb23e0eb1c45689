/* What a kind of reference gives to the walk in references.c, and what it gets from it. */
#ifndef STORE_REFERENCE_KIND_H
#define STORE_REFERENCE_KIND_H

#include "net/s3.h"
#include "store/files.h"

/* Bounds a listing that never ends. The hub and S3 give 1,000 names to a page. */
enum { MOST_PAGES = 100, PAGE_NAMES = 1000 };

/* What a folder holds, each with a name of its own. A subfolder's name ends in a slash. Of a source
 * only the size is set, which is UNKNOWN_SIZE for what cannot be read. All zero is empty. */
typedef struct listing {
    qd_file *items;
    size_t count, room;
} listing;

/* A file that is wanted, and what is known of it. */
typedef struct member {
    char *name;
    uint64_t size;     /* or UNKNOWN_SIZE */
    char version[128]; /* its ETag or else its time; may be empty */
    bool opened;
} member;

typedef struct reference {
    const struct reference_kind *kind;
    const char *url, *viewer;
    char *folder; /* empty, or with a slash at its end */
    char *name;   /* empty if the URL can only mean the folder */
    file_set *files;
    bool no_such_file; /* the latest one asked for; its name may be a folder's */

    client client;
    uint64_t expected_bytes;     /* of all the members whose size is known */
    bucket bucket;               /* s3:// */
    char *repository, *revision; /* hf://, both escaped */
    bool pinned;
} reference;

/* A row of the table of reference kinds. */
typedef struct reference_kind {
    const char *prefix;
    /* From the URL alone, sets the folder and the name, or refuses it. */
    bool (*parse)(reference *, qd_error *);
    /* Adds what is at the top of the folder, or fails with QD_TOO_LARGE after `most_pages`. NULL
     * for a kind without folders. */
    bool (*list)(reference *, int most_pages, listing *, qd_error *);
    /* Adds one file of the folder to the set. */
    bool (*open)(reference *, member *, qd_error *);
    /* For a kind that opens with download(): sends `x`, which lacks a URL, for that file. */
    bool (*send)(reference *, const char *name, exchange x, qd_error *);
} reference_kind;

/* Sets the folder and the name from a path. */
bool reference_split(reference *self, const char *path, qd_error *error);

/* listing.c */
/* Adds the name that `name` and `ending` make together. */
bool listing_add(listing *self, const char *name, const char *ending, uint64_t size,
                 qd_error *error);
/* Lists the folder, and those of its subfolders that may hold files of the model, in name order. */
bool listing_gather(listing *self, reference *from, qd_error *error);
void listing_free(listing *self);

/* download.c */
bool download(reference *self, member *file, qd_error *error);
/* Learns its size and version ahead of download(), where the other side tells them. */
bool download_look_ahead(reference *self, member *file, qd_error *error);

#endif
