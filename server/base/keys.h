/* API keys, and who owns what. Only their hashes are held. An owner is a part of such a hash, or
 * the empty text for what was made without a key. */
#ifndef BASE_KEYS_H
#define BASE_KEYS_H

#include "base/common.h"

typedef struct api_key {
    unsigned char digest[32];
    char owner[ID_LENGTH + 1];
    int line; /* in its file: what the log knows it by */
} api_key;

/* Reads --api-keys-file. Without one, a server that is `exposed` uses a key of its own, which it
 * gets as from own_secret(). */
bool keys_start(bool exposed, char *(*secret)(const char *, const char *, qd_error *),
                qd_error *error);
/* Takes the keys of such a file's text in place of any others, and cuts the text into lines. */
bool keys_read(char *text, qd_error *error);
bool keys_required(void);
/* NULL past the last. */
const api_key *key_at(size_t index);
/* NULL if it is none of them. The time taken says nothing of any key. */
const api_key *key_find(const char *text);

/* Whose things `viewer` sees beside its own: the first key sees what was made without a key. */
const char *owner_also_seen(const char *viewer);

static inline bool owner_sees(const char *viewer, const char *owner) {
    return is(owner, viewer) || is(owner, owner_also_seen(viewer));
}

#endif
