#include "base/keys.h"

#include <gnutls/crypto.h>

#include "base/config.h"
#include "base/log.h"

static api_key *keys;
static size_t key_count;

static bool hash_key(api_key *key, const char *text, size_t length) {
    return !gnutls_hash_fast(GNUTLS_DIG_SHA256, text, length, key->digest);
}

static bool add_key(const char *text, int line, qd_error *error) {
    size_t length = 0;
    while (text[length] > ' ' && text[length] <= '~')
        length++;
    const char *rest = text + length + strspn(text + length, " \t\r");
    if (*rest && *rest != '#')
        return qd_fail(error, QD_INVALID_OPTION, "line %d is not one key, of ASCII with no spaces",
                       line);
    api_key *more = allocated(reallocarray(keys, key_count + 1, sizeof *keys), error);
    if (!more)
        return false;
    keys = more;
    api_key *key = &keys[key_count++];
    if (!hash_key(key, text, length))
        return qd_fail_memory(error);
    key->line = line;
    id_of_digest(key->owner, key->digest);
    return true;
}

bool keys_read(char *text, qd_error *error) {
    key_count = 0;
    for (int number = 1; text; number++) {
        const char *line = strsep(&text, "\n");
        line += strspn(line, " \t\r");
        if (*line && *line != '#' && !add_key(line, number, error))
            return false;
    }
    return key_count || qd_fail(error, QD_INVALID_OPTION, "it holds no key");
}

bool keys_start(bool exposed, char *(*secret)(const char *, const char *, qd_error *),
                qd_error *error) {
    const char *file = config.api_keys_file;
    if (!file && (!exposed || config.no_auth))
        return true;
    char *text = file ? read_text("--api-keys-file", file, error) : secret("api-key", "qd_", error);
    if (text && !file) {
        char *place = config.database ? strdup("the row 'api-key' of the table quantd.secrets")
                                      : format_text("%s/api-key", config.data_dir);
        log_event("api_key",
                  json_pack("{ss so}", "detail",
                            "quantd listens beyond loopback, so requests need the header "
                            "Authorization: Bearer KEY",
                            "kept_in", text_json(place ? place : "")));
        free(place);
    }
    bool ok =
        text && (keys_read(text, error) || qd_fail(error, error->code, "--api-keys-file %s: %s",
                                                   file ? file : "api-key", error->detail));
    free(text);
    return ok;
}

bool keys_required(void) { return key_count > 0; }

const api_key *key_at(size_t index) { return index < key_count ? &keys[index] : NULL; }

const api_key *key_find(const char *text) {
    api_key given;
    const api_key *found = NULL;
    if (!hash_key(&given, text, strcspn(text, " \t")))
        return NULL;
    for (size_t i = key_count; i-- > 0;)
        found = gnutls_memcmp(given.digest, keys[i].digest, sizeof given.digest) ? found : &keys[i];
    return found;
}

const char *owner_also_seen(const char *viewer) {
    return key_count && is(viewer, keys->owner) ? "" : viewer;
}
