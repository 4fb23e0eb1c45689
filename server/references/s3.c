/* s3://bucket/key references. A folder is a prefix that ends in a slash. */
#include "net/xml.h"
#include "references/kind.h"

#define LISTING "/ListBucketResult"

static bool parse_s3(reference *self, qd_error *error) {
    const char *key = s3_parse(self->url, &self->bucket, error);
    return key && reference_split(self, key, error);
}

static bool send_s3(reference *self, const char *name, exchange x, qd_error *error) {
    return s3_send(&self->client, &self->bucket, &(s3_request){self->folder, name, .exchange = x},
                   NULL, error);
}

/* Stores that keep real folders answer for one with an empty object. */
static bool open_s3(reference *self, member *file, qd_error *error) {
    if (!open_remote(self, file, error))
        return false;
    self->no_such_file = is(file->name, self->name) && !files_bytes(self->files);
    if (self->no_such_file)
        files_free(self->files);
    return !self->no_such_file || qd_fail(error, QD_SOURCE_FAILED, "it is empty");
}

/* Keys are asked for as a form's fields are written, since XML cannot hold every character. */
static char *decode_key(const json_t *page, const char *listed, qd_error *error) {
    char *key = allocated(strdup(listed), error);
    if (!key || !is(xml_text(page, LISTING "/EncodingType", 0), "url"))
        return key;
    for (char *plus = key; (plus = strchr(plus, '+'));)
        *plus = ' ';
    char *plain = url_unescape(key, strlen(key), error);
    free(key);
    return plain;
}

/* `listed` is an object's key, or a subfolder's prefix. */
static bool add_key(const reference *self, const json_t *page, const char *listed, const char *size,
                    listing *found, qd_error *error) {
    size_t skip = strlen(self->folder);
    char *key = decode_key(page, listed, error);
    bool ok = key != NULL;
    if (ok && !strncmp(key, self->folder, skip) && key[skip]) {
        const char *slash = strchr(key + skip, '/');
        if (!slash || !slash[1])
            ok = listing_add(found, key + skip, "", size ? strtoull(size, NULL, 10) : 0, error);
    }
    free(key);
    return ok;
}

static bool read_page(const reference *self, const json_t *page, listing *found, qd_error *error) {
    bool ok = true;
    const char *listed;
    for (size_t i = 0; ok && (listed = xml_text(page, LISTING "/Contents/Key", i)); i++)
        ok = add_key(self, page, listed, xml_text(page, LISTING "/Contents/Size", i), found, error);
    for (size_t i = 0; ok && (listed = xml_text(page, LISTING "/CommonPrefixes/Prefix", i)); i++)
        ok = add_key(self, page, listed, NULL, found, error);
    return ok;
}

/* `token` is NULL for the first page. */
static json_t *get_page(reference *self, const char *token, qd_error *error) {
    char *prefix = url_escape(self->folder, error), *from = url_escape(token ? token : "", error);
    char *query =
        prefix && from
            ? allocated(format_text("%s%s%sdelimiter=%%2F&encoding-type=url&list-type=2&prefix=%s",
                                    token ? "continuation-token=" : "", from, token ? "&" : "",
                                    prefix),
                        error)
            : NULL;
    json_t *page = NULL;
    if (query)
        s3_send(&self->client, &self->bucket,
                &(s3_request){"", "", query, {.method = "GET"}, LISTING}, &page, error);
    free(prefix);
    free(from);
    free(query);
    return page;
}

static bool list_s3(reference *self, int max_pages, listing *found, qd_error *error) {
    json_t *page = get_page(self, NULL, error);
    bool ok = page && read_page(self, page, found, error);
    for (int pages = 1; ok && is(xml_text(page, LISTING "/IsTruncated", 0), "true"); pages++) {
        json_t *last = page;
        page = NULL;
        if (pages == max_pages)
            qd_fail(error, QD_TOO_LARGE, "its listing has over %d pages", pages);
        else
            page = get_page(self, xml_text(last, LISTING "/NextContinuationToken", 0), error);
        json_decref(last);
        ok = page && read_page(self, page, found, error);
    }
    json_decref(page);
    return ok;
}

static char *s3_folder_url(const reference *self) {
    return format_text(S3_PREFIX "%s/%s", self->bucket.name, self->folder);
}

const reference_kind s3_references = {S3_PREFIX,
                                      parse_s3,
                                      list_s3,
                                      open_s3,
                                      send_s3,
                                      .serves_ranges = true,
                                      .folder_url = s3_folder_url};
