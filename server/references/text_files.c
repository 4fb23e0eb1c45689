/* Which files of a folder or a data set are its text. The choice depends only on their names and
 * sizes, so the same files give the same text wherever they are. */
#include <fnmatch.h>

#include "references/kind.h"

#define ENDINGS ".txt, .md, .jsonl, .ndjson, .json, .csv, .tsv or .npy"
#define TEXT "*.@(txt|md|jsonl|ndjson|json|csv|tsv|npy)?(.gz)"
#define PARQUET "*.@(parquet|arrow)"
#define OTHER_DATA "*.@(zst|xz|bz2|lz4|zip|tar|tgz|tar.gz)"
#define HIDDEN "@(.*|__*/)"
#define METADATA                                                                                   \
    "@(readme*|licen[cs]e?([-_]*).*|@(copying|notice|citation|changelog|requirements|metadata|"    \
    "dataset_info?(s)|dataset_dict|croissant|@(md5|sha*)sum?(s)).*|@(config|state).json)"
/* The words by which the datasets library knows a split. */
#define WITH_WORD(words) "?(*[-._ 0-9/])@(" words ")[-._ 0-9/]*"
#define TRAIN WITH_WORD("train|training")
#define HELD_OUT WITH_WORD("test|testing|eval|evaluation|validation|valid|val|dev")

enum {
    MAX_DEPTH = 8,
    MAX_LOCAL_FOLDERS = 10000,
    MAX_REMOTE_FOLDERS = 100, /* each is a request */
    MAX_REMOTE_PAGES = 10,
    /* Of more files than the first number, as many are taken as it takes to have enough bytes. */
    FEW_FILES = 64,
    MOST_FILES = 512,
    ENOUGH_BYTES = 16 << 20,
    /* Beside this many times their bytes of other data, text files only describe it.
     */
    DWARFED = 100,
};

typedef struct search {
    reference *from;
    listing *texts;
    size_t folders_left;
    bool enters_held_out, passed_held_out;
    bool has_parquet;
    uint64_t unreadable_bytes;
} search;

static bool matches(const char *pattern, const char *name) {
    return !fnmatch(pattern, name, FNM_EXTMATCH | FNM_CASEFOLD);
}

static bool is_data_set(const reference *from) { return is(from->repository_type, HUB_DATASETS); }

/* The Hub and S3 list by name, so the start of a long listing is always the same. */
static bool list_folder(const search *s, const char *folder, listing *found, qd_error *error) {
    bool is_remote = s->from->kind->send;
    return listing_of_subfolder(found, s->from, folder, is_remote ? MAX_REMOTE_PAGES : MAX_PAGES,
                                error) ||
           (is_remote && qd_error_is(error, QD_TOO_LARGE));
}

static bool note_file(search *s, const char *folder, const qd_file *file, qd_error *error) {
    uint64_t size = file->source.size;
    s->has_parquet |= matches(PARQUET, file->name);
    if (matches(PARQUET, file->name) || matches(OTHER_DATA, file->name))
        s->unreadable_bytes += size;
    return !size || !matches(TEXT, file->name) || matches(METADATA, file->name) ||
           listing_add(s->texts, folder, file->name, size, error);
}

static bool should_enter(search *s, const qd_file *folder, int depth) {
    bool passes =
        !s->enters_held_out && matches(HELD_OUT, folder->name) && !matches(TRAIN, folder->name);
    s->passed_held_out |= passes;
    return !passes && depth < MAX_DEPTH && s->folders_left && folder->source.size != UNKNOWN_SIZE &&
           s->texts->count < (size_t)MAX_PAGES * PAGE_NAMES;
}

static bool search_folder(search *s, const char *folder, int depth, qd_error *error) {
    listing found = {0};
    bool ok = list_folder(s, folder, &found, error);
    for (size_t i = 0; ok && i < found.count; i++) {
        const qd_file *entry = &found.items[i];
        if (matches(HIDDEN, entry->name))
            continue;
        if (!matches("*/", entry->name)) {
            ok = note_file(s, folder, entry, error);
        } else if (should_enter(s, entry, depth)) {
            char *inner = allocated(format_text("%s%s", folder, entry->name), error);
            s->folders_left--;
            ok = inner && search_folder(s, inner, depth + 1, error);
            free(inner);
        }
    }
    listing_free(&found);
    return ok;
}

typedef enum rank { TRAIN_SPLIT, NO_SPLIT, HELD_OUT_SPLIT, DOCUMENTATION } rank;

/* Only a data set is known to name its splits. Elsewhere, training.md may be one essay of many. */
static rank rank_of(const reference *from, const char *name) {
    if (is_data_set(from) && matches("*.md", name))
        return DOCUMENTATION;
    if (matches(TRAIN, name))
        return is_data_set(from) ? TRAIN_SPLIT : NO_SPLIT;
    return matches(HELD_OUT, name) ? HELD_OUT_SPLIT : NO_SPLIT;
}

/* Moves the files of the best rank to the front, in their order, and counts them. */
static size_t prefer_train(const reference *from, listing *texts) {
    rank best = DOCUMENTATION;
    size_t kept = 0;
    for (size_t i = 0; i < texts->count; i++) {
        qd_file file = texts->items[i];
        rank own = rank_of(from, file.name);
        if (own > best)
            continue;
        kept = own < best ? 0 : kept;
        best = own;
        texts->items[i] = texts->items[kept];
        texts->items[kept++] = file;
    }
    return kept;
}

/* Of `taken` files at even steps through the first `count`. */
static uint64_t bytes_of_spread(const listing *texts, size_t count, size_t taken) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < taken; i++)
        bytes += MIN(texts->items[i * count / taken].source.size, UINT64_MAX / MOST_FILES);
    return bytes;
}

static bool refuse(const search *s, qd_error *error) {
    if (s->has_parquet)
        return qd_fail(error, QD_UNKNOWN_FORMAT,
                       "`text` is stored as Parquet or Arrow, which the server does not read. Give "
                       "the Python client text=datasets.load_dataset(...), or export JSON Lines");
    return qd_fail(error, QD_EMPTY_INPUT,
                   "`text` names no file, and no folder with text in it. A folder's files must end "
                   "in " ENDINGS ", with or without .gz");
}

bool listing_gather_text(listing *self, reference *from, qd_error *error) {
    listing texts = {0};
    size_t folders = from->kind->send ? MAX_REMOTE_FOLDERS : MAX_LOCAL_FOLDERS;
    search s = {from, &texts, .folders_left = folders};
    bool ok = search_folder(&s, "", 0, error);
    if (ok && !texts.count && s.passed_held_out) {
        s = (search){from, &texts, folders, .enters_held_out = true};
        ok = search_folder(&s, "", 0, error);
    }
    size_t count = prefer_train(from, &texts), taken = MIN(count, FEW_FILES);
    while (taken < MIN(count, MOST_FILES) && bytes_of_spread(&texts, count, taken) < ENOUGH_BYTES)
        taken = MIN(count, 2 * taken);
    if (ok && (!count || ((is_data_set(from) || s.has_parquet) &&
                          bytes_of_spread(&texts, count, taken) / taken * count <
                              s.unreadable_bytes / DWARFED)))
        ok = refuse(&s, error);
    for (size_t i = 0; ok && i < taken; i++) {
        const qd_file *file = &texts.items[i * count / taken];
        ok = listing_add(self, file->name, "", file->source.size, error);
    }
    listing_free(&texts);
    return ok;
}
