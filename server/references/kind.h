/* What a kind of reference gives to the walk in references.c, and what it gets from it. */
#ifndef REFERENCES_KIND_H
#define REFERENCES_KIND_H

#include <pthread.h>

#include "blobs/files.h"
#include "net/s3.h"
#include "references/cache.h"

/* Bounds a listing that never ends. The hub and S3 give 1,000 names to a page. */
enum { MAX_PAGES = 100, PAGE_NAMES = 1000 };

#define HF_PREFIX "hf://"
#define HUB_MODELS "models/"
#define HUB_DATASETS "datasets/"

/* What a folder holds, each with a name of its own. A subfolder's name ends in a slash. Of a source
 * only the size is set, which is UNKNOWN_SIZE for what cannot be read. All zero is empty. */
typedef struct listing {
    qd_file *items;
    size_t count, room;
} listing;

/* A file that is wanted, and what is known of it. */
typedef struct member {
    char *name;
    uint64_t size;                /* or UNKNOWN_SIZE */
    char version[MAX_VERSION];    /* its ETag or else its time; may be empty */
    char location[ID_LENGTH + 1]; /* a hash of where redirects led the latest request for it */
    bool opened;
    bool missing; /* it counts in `missing_bytes` */
} member;

typedef struct reference {
    const struct reference_kind *kind;
    char *url;
    const char *viewer;
    char *folder; /* empty, or with a slash at its end */
    char *name;   /* empty if the URL can only mean the folder */
    file_set *files;
    bool no_such_file; /* the latest one asked for; its name may be a folder's */
    bool in_ranges;    /* large files are not downloaded, but read where they are asked for */
    bool is_text;      /* that goes for every format, and only a file's start will be read */

    client client;
    progress watch;
    uint64_t expected_bytes; /* of all the members whose size is known */
    uint64_t missing_bytes;  /* of those that are yet to be downloaded */
    bucket bucket;           /* s3:// */

    /* hf://. The repository and the revision are escaped. */
    const char *repository_type;
    char *repository, *revision;
    char *branch;        /* the revision as it was named; main for a commit */
    char *authorization; /* a header line in place of the server's for reading, or NULL */
    enum { UNPINNED, UNPINNABLE, PINNED } pin; /* the last: the revision is a commit */

    /* Files that are read in ranges outlast the walk, and any thread may read them. */
    pthread_mutex_t lock;
    _Atomic int holders;
    struct range *ranges;
} reference;

/* A row of the table of reference kinds. */
typedef struct reference_kind {
    const char *prefix;
    /* From the URL alone, sets the folder and the name, or refuses it. */
    bool (*parse)(reference *, qd_error *);
    /* Adds what is at the top of the folder, or fails with QD_TOO_LARGE after `max_pages`. NULL
     * for a kind without folders. */
    bool (*list)(reference *, int max_pages, listing *, qd_error *);
    /* Adds one file of the folder to the set. */
    bool (*open)(reference *, member *, qd_error *);
    /* For a kind that opens with download(): sends `x`, which lacks a URL, for that file. */
    bool (*send)(reference *, const char *name, exchange x, qd_error *);
    bool serves_ranges;
    /* For a kind that can be a destination: its folder's URL, in one spelling. */
    char *(*folder_url)(const reference *);
} reference_kind;

extern const reference_kind file_references, job_references, http_references, https_references,
    hf_references, s3_references;

/* kind.c */
/* `watch` is copied, and may be NULL if nothing will be fetched. */
reference *reference_new(const char *url, const char *viewer, const progress *watch,
                         qd_error *error);
/* Takes NULL. */
void reference_release(reference *self);
/* Sets the folder and the name from a path. */
bool reference_split(reference *self, const char *path, qd_error *error);

/* hf.c */
bool hf_is_commit(const char *revision);
/* After a failure: if no such model was found, adds how to name a data set. Returns false. */
bool hf_hint_at_dataset(const reference *self, qd_error *error);

/* listing.c */
/* Adds the name that `name` and `ending` make together. */
bool listing_add(listing *self, const char *name, const char *ending, uint64_t size,
                 qd_error *error);
/* Lists the folder, and those of its subfolders that may hold files of the model, in name order. */
bool listing_gather(listing *self, reference *from, qd_error *error);
/* Adds what is at the top of a subfolder, which is "" or ends in a slash, to an empty listing. It
 * is in name order even after a failure. */
bool listing_of_subfolder(listing *self, reference *from, const char *subfolder, int max_pages,
                          qd_error *error);
bool listing_has(const listing *self, const char *name);
void listing_free(listing *self);

/* text_files.c: lists the files of text to read, in the folder and below it. Fails if it has none.
 */
bool listing_gather_text(listing *self, reference *from, qd_error *error);

/* member.c */
/* The latest reply's `location`. */
bool member_locate(const reference *self, char location[ID_LENGTH + 1], qd_error *error);
/* Holds the latest reply, which gives this `size` or UNKNOWN_SIZE, to what earlier ones have said.
 */
bool member_learn(reference *self, member *file, uint64_t size, qd_error *error);
/* Takes the size of one that had none, and checks that there is room for it. */
bool member_set_size(reference *self, member *file, uint64_t size, qd_error *error);
/* Counts bytes of a file that came without a size. */
bool member_expect(reference *self, uint64_t bytes, qd_error *error);
/* Learns its size and version ahead of download(), where the other side tells them. */
bool member_look_ahead(reference *self, member *file, qd_error *error);
bool member_changed(qd_error *error);
/* What tells this content from any other; or NULL, and then it cannot be cached. */
const char *member_version(const reference *self, const member *file);
/* Its name in the cache. */
bool member_id(const reference *self, const member *file, char id[ID_LENGTH + 1], qd_error *error);
/* Opens the cache's copy, if it is what the source has now. */
bool member_is_cached(const reference *self, const member *file, cached_file *copy);
bool member_suits_ranges(const reference *self, const member *file);

/* download.c: adds the file to the set, from the cache or from its source. */
bool download(reference *self, member *file, qd_error *error);

/* ranges.c: adds it to be read in ranges, if the reference wants that and it can be done. Any other
 * file is downloaded. */
bool open_remote(reference *self, member *file, qd_error *error);

#endif
