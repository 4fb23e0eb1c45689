#include "net/s3.h"

#include <strings.h>

#include "base/config.h"
#include "base/services.h"
#include "net/aws_keys.h"
#include "net/xml.h"

enum { MAX_TRIES = 3 };

static char reserved_bucket[sizeof((bucket *)0)->name], *reserved_folder;

/* Some stores read several slashes as one. */
static bool lies_in(const char *key, const char *folder) {
    for (;;) {
        key += strspn(key, "/");
        folder += strspn(folder, "/");
        size_t step = strcspn(folder, "/");
        if (!step || strncmp(key, folder, step) != 0 || !strchr("/", key[step]))
            return !step;
        key += step;
        folder += step;
    }
}

/* `path` is escaped. The blob store has the results of every key. */
static bool may_reach(const bucket *to, const char *path, qd_error *error) {
    return to->reserved || !reserved_folder || strcasecmp(to->name, reserved_bucket) != 0 ||
           !lies_in(path, reserved_folder) ||
           qd_fail(error, FORBIDDEN_SOURCE,
                   "it lies in the server's --blob-store; job://ID names an earlier result");
}

const char *s3_parse(const char *url, bucket *found, qd_error *error) {
    const char *name =
        strncasecmp(url, S3_PREFIX, strlen(S3_PREFIX)) ? "" : url + strlen(S3_PREFIX);
    size_t length = strspn(name, NAME_CHARACTERS);
    if (!length || length >= sizeof found->name || *name == '.' || !strchr("/", name[length])) {
        qd_fail(error, QD_INVALID_OPTION, "it must be of the form s3://bucket/key");
        return NULL;
    }
    if (strstr(name, "Signature=")) {
        qd_fail(error, QD_INVALID_OPTION, "a presigned URL begins with https://, not s3://");
        return NULL;
    }
    found->reserved = false;
    snprintf(found->name, sizeof found->name, "%.*s", (int)length, name);
    snprintf(found->region, sizeof found->region, "%s", config.s3_region);
    const char *key = name + length + (name[length] == '/');
    char *path = url_escape_path(key, "", error);
    key = path && may_reach(found, path, error) ? key : NULL;
    free(path);
    return key;
}

const char *s3_reserve(const char *url, bucket *found, qd_error *error) {
    static char *folder;
    const char *key = s3_parse(url, found, error);
    if (!key ||
        !(folder = allocated(
              format_text("%s%s", key, *key && key[strlen(key) - 1] != '/' ? "/" : ""), error)))
        return NULL;
    found->reserved = true;
    memcpy(reserved_bucket, found->name, sizeof reserved_bucket);
    reserved_folder = url_escape_path(folder, "", error);
    return reserved_folder ? folder : NULL;
}

bool s3_is_listed(const bucket *self) {
    for (size_t i = 0; i < config.s3_buckets.count; i++)
        if (is(self->name, config.s3_buckets.items[i]))
            return true;
    return self->reserved;
}

static bool is_signed(const bucket *to) { return aws_keys_exist() && s3_is_listed(to); }

static bool send_once(client *via, const bucket *to, const s3_request *request, const char *path,
                      const aws_keys *keys, qd_error *error) {
    char signing[sizeof to->region + 16];
    snprintf(signing, sizeof signing, "aws:amz:%s:s3", to->region);
    aws_url regional = aws_endpoint("s3", to->region);
    const char *endpoint = config.s3_endpoint ? config.s3_endpoint : regional.text;
    char *url = format_text("%s/%s%s%s%s%s", endpoint, to->name, *path ? "/" : "", path,
                            request->query ? "?" : "", request->query ? request->query : "");
    exchange x = request->exchange;
    x.url = allocated(url, error);
    if (keys->id) {
        x.header = "x-amz-content-sha256: UNSIGNED-PAYLOAD";
        x.credentials =
            (credentials){endpoint, keys->token_header, signing, keys->id, keys->secret};
    }
    bool ok = url && client_send(via, &x, error);
    free(url);
    return ok;
}

static bool learn_region(const client *via, bucket *to) {
    const char *region = client_header(via, "x-amz-bucket-region");
    if (!region || !is_region(region) || is(to->region, region))
        return false;
    snprintf(to->region, sizeof to->region, "%s", region);
    return true;
}

/* Only the code is quoted: a message may name the operator's account. */
static bool explain(const client *via, const bucket *to, const char *code, qd_error *error) {
    if (via->status / 100 == 2)
        qd_fail(error, via->failure, "S3 answered HTTP %ld, but %s", via->status,
                code ? "with an error" : "not with the XML that was due");
    if (code)
        qd_fail(error, error->code, "%s (%.60s)", error->detail, code);
    if (via->status == 403 && !is_signed(to))
        qd_fail(error, error->code, "%s; the request was unsigned, as %s", error->detail,
                s3_is_listed(to) ? "the server has no AWS_ACCESS_KEY_ID or other credentials"
                                 : "the server was not given this bucket with --s3-bucket");
    return false;
}

bool s3_send(client *via, bucket *to, const s3_request *request, json_t **reply, qd_error *error) {
    char *path = url_escape_path(request->folder, request->name, error);
    bool ok = false, again = path && may_reach(to, path, error);
    for (int tries = 1; again; tries++) {
        aws_keys keys = {0};
        via->status = 0;
        bool sent = (!is_signed(to) || aws_keys_get(&keys, via, error)) &&
                    send_once(via, to, request, path, &keys, error);
        aws_keys_free(&keys);
        json_t *document = xml_read(via->text, via->text_bytes);
        const char *code = xml_text(document, "/Error/Code", 0);
        ok = sent && !code && (!request->root || xml_text(document, request->root, 0));
        again = !ok && via->status && tries < MAX_TRIES &&
                (sent                       ? is(code, "InternalError") || is(code, "SlowDown")
                 : is(code, "ExpiredToken") ? aws_keys_expire()
                                            : learn_region(via, to));
        if (!ok && via->status)
            explain(via, to, code, error);
        if (ok && request->root)
            *reply = json_incref(document);
        json_decref(document);
    }
    free(path);
    return ok;
}
