#include "base/url.h"

#include <fnmatch.h>
#include <strings.h>

static CURLUcode copy_part(CURLU *url, CURLUPart part, unsigned flags, char *to, size_t room) {
    char *text = NULL;
    CURLUcode code = curl_url_get(url, part, &text, flags);
    if (!code && (size_t)snprintf(to, room, "%s", text) >= room)
        code = CURLUE_MALFORMED_INPUT;
    curl_free(text);
    return code;
}

bool url_origin(const char *url, origin *found, qd_error *error) {
    *found = (origin){.port_given = false};
    if (strncasecmp(url, "http://", strlen("http://")) != 0 &&
        strncasecmp(url, "https://", strlen("https://")) != 0)
        return qd_fail(error, QD_INVALID_OPTION, "the URL is neither http:// nor https://");
    CURLU *parsed = curl_url();
    CURLUcode code = curl_url_set(parsed, CURLUPART_URL, url, 0);
    found->port_given = !copy_part(parsed, CURLUPART_PORT, 0, found->port, sizeof found->port);
    bool ok =
        !code &&
        !(code = copy_part(parsed, CURLUPART_SCHEME, 0, found->scheme, sizeof found->scheme)) &&
        !(code = copy_part(parsed, CURLUPART_HOST, 0, found->host, sizeof found->host)) &&
        !(code = copy_part(parsed, CURLUPART_PORT, CURLU_DEFAULT_PORT, found->port,
                           sizeof found->port));
    curl_url_cleanup(parsed);
    return ok || qd_fail(error, QD_INVALID_OPTION, "the URL is not valid: %s%s",
                         curl_url_strerror(code), strchr(url, ' ') ? "; write a space as %20" : "");
}

bool url_same_origin(const char *a, const char *b) {
    origin x, y;
    qd_error error;
    return url_origin(a, &x, &error) && url_origin(b, &y, &error) && is(x.scheme, y.scheme) &&
           !strcasecmp(x.host, y.host) && is(x.port, y.port);
}

/* Takes a text that libcurl allocated. */
static char *own(char *text) {
    char *copy = text ? strdup(text) : NULL;
    curl_free(text);
    return copy;
}

char *url_shown(const char *url) {
    static const CURLUPart secrets[] = {CURLUPART_USER, CURLUPART_PASSWORD, CURLUPART_QUERY,
                                        CURLUPART_FRAGMENT};
    CURLU *parsed = curl_url();
    char *text = NULL;
    if (!curl_url_set(parsed, CURLUPART_URL, url, 0)) {
        for (size_t i = 0; i < COUNT(secrets); i++)
            curl_url_set(parsed, secrets[i], NULL, 0);
        curl_url_get(parsed, CURLUPART_URL, &text, 0);
    }
    curl_url_cleanup(parsed);
    return own(text);
}

/* Those of S3, Google Cloud Storage, CloudFront, Azure's shared access signatures and GitHub. */
static bool signs(const char *parameter) {
    static const char *const globs[] = {
        "X-Amz-*",       "X-Goog-*", "AWSAccessKeyId=*", "Expires=*", "Signature=*", "Policy=*",
        "Key-Pair-Id=*", "sig=*",    "s[te]=*",          "sk[te]=*",  "jwt=*"};
    for (size_t i = 0; i < COUNT(globs); i++)
        if (!fnmatch(globs[i], parameter, FNM_CASEFOLD))
            return true;
    return false;
}

char *url_unsigned(const char *url) {
    char *text = strdup(url), *rest = text ? strchr(text, '?') : NULL;
    if (!rest)
        return text;
    char *end = ++rest;
    for (const char *parameter; (parameter = strsep(&rest, "&"));) {
        size_t bytes = signs(parameter) ? 0 : strlen(parameter);
        end = (char *)memmove(end, parameter, bytes) + bytes;
        if (bytes && rest)
            *end++ = '&';
    }
    *end = '\0';
    return text;
}

char *url_escape(const char *text, qd_error *error) {
    return allocated(own(curl_easy_escape(NULL, text, 0)), error);
}

char *url_escape_path(const char *folder, const char *name, qd_error *error) {
    char *framed = allocated(format_text("/%s%s/", folder, name), error), *path = NULL;
    if (framed && (strstr(framed, "/./") || strstr(framed, "/../"))) {
        qd_fail(error, QD_INVALID_OPTION, "a path may not have . or .. as a step");
    } else if (framed) {
        framed[strlen(framed) - 1] = '\0';
        path = url_escape(framed + 1, error);
    }
    free(framed);
    for (char *slash = path; slash && (slash = strstr(slash, "%2F"));) {
        *slash++ = '/';
        memmove(slash, slash + 2, strlen(slash + 2) + 1);
    }
    return path;
}

char *url_unescape(const char *text, size_t length, qd_error *error) {
    int bytes = 0; /* a length of 0 would ask libcurl for all of the text */
    char *plain = own(curl_easy_unescape(NULL, length ? text : "", (int)length, &bytes));
    if (!allocated(plain, error) || strlen(plain) == (size_t)bytes)
        return plain;
    free(plain);
    qd_fail(error, QD_INVALID_OPTION, "a URL may not hold %%00");
    return NULL;
}
