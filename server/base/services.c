#include "base/services.h"

#include <ctype.h>
#include <fnmatch.h>
#include <unistd.h>

#include "base/config.h"
#include "base/url.h"

typedef struct variable {
    const char *names[2]; /* the first that is set wins */
    char **target;
    const char *prefix, *fallback;
} variable;

static const variable variables[] = {
    {{"HF_ENDPOINT"}, &config.hf_endpoint, "", DEFAULT_HUB},
    {{"HF_TOKEN"}, &config.hf_token_header, BEARER, NULL},
    {{"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}, &config.s3_endpoint, "", NULL},
    {{"AWS_REGION", "AWS_DEFAULT_REGION"}, &config.s3_region, "", "us-east-1"},
    {{"AWS_ACCESS_KEY_ID"}, &config.s3_key_id, "", NULL},
    {{"AWS_SECRET_ACCESS_KEY"}, &config.s3_secret, "", NULL},
    {{"AWS_SESSION_TOKEN"}, &config.s3_token, "", NULL},
    {{"AWS_ROLE_ARN"}, &config.role_arn, "", NULL},
    {{"AWS_ROLE_SESSION_NAME"}, &config.role_session, "", "quantd"},
    {{"AWS_WEB_IDENTITY_TOKEN_FILE"}, &config.identity_file, "", NULL},
    {{"AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"}, &config.sts_endpoint, "", NULL},
    {{"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"}, &config.container_url, "http://" ECS_HOST, NULL},
    {{"AWS_CONTAINER_CREDENTIALS_FULL_URI"}, &config.container_url, "", NULL},
    {{"AWS_CONTAINER_AUTHORIZATION_TOKEN"}, &config.container_token, "", NULL},
    {{"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"}, &config.container_token_file, "", NULL},
    {{"SSL_CERT_FILE"}, &config.ca_file, "", NULL},
};

/* Up to the end of its line: a secret that came from a file often has one. Of two rows with one
 * target, the first that is set wins. */
static bool load(const variable *v, qd_error *error) {
    const char *text = v->fallback;
    for (size_t i = COUNT(v->names); i-- > 0;) {
        const char *value = v->names[i] ? getenv(v->names[i]) : NULL;
        text = value && *value ? value : text;
    }
    return !text || *v->target ||
           (*v->target = allocated(
                format_text("%s%.*s", v->prefix, (int)strcspn(text, "\r\n"), text), error));
}

static bool allow_endpoint(const char *name, char *url, qd_error *error) {
    origin at;
    if (!url_origin(url, &at, error) || strpbrk(url, "?#"))
        return qd_fail(error, QD_INVALID_OPTION, "%s must be an http(s):// URL with no query",
                       name);
    for (char *end = url + strlen(url); end[-1] == '/';)
        *--end = '\0';
    return text_list_add(&config.allowed_hosts, format_text("%s:%s", at.host, at.port)) ||
           qd_fail_memory(error);
}

bool is_region(const char *text) {
    size_t length = strspn(text, NAME_CHARACTERS);
    return length && length <= MAX_REGION && !text[length] && !strchr(text, '.');
}

aws_url aws_endpoint(const char *service, const char *region) {
    aws_url url;
    snprintf(url.text, sizeof url.text, "https://%s.%s.amazonaws.com%s", service, region,
             strncmp(region, "cn-", 3) ? "" : ".cn");
    return url;
}

static const char *variable_or(const char *name, const char *fallback) {
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

/* Where huggingface_hub keeps it, or NULL. */
static char *stored_token_path(void) {
    static const struct {
        const char *variable, *rest;
    } places[] = {{"HF_TOKEN_PATH", ""},
                  {"HF_HOME", "/token"},
                  {"XDG_CACHE_HOME", "/huggingface/token"},
                  {"HOME", "/.cache/huggingface/token"}};
    for (size_t i = 0; i < COUNT(places); i++) {
        const char *start = variable_or(places[i].variable, NULL);
        bool from_home = start && !strncmp(start, "~/", 2);
        if (start)
            return format_text("%s%s%s", from_home ? variable_or("HOME", "") : "",
                               start + from_home, places[i].rest);
    }
    return NULL;
}

static bool uses_login;

bool services_use_login(qd_error *error) {
    uses_login = true;
    if (config.hf_token_header ||
        !fnmatch("@(1|on|yes|true)", variable_or("HF_HUB_DISABLE_IMPLICIT_TOKEN", ""),
                 FNM_EXTMATCH | FNM_CASEFOLD))
        return true;
    char *path = stored_token_path();
    bool exists = path && !access(path, F_OK);
    char *text = exists ? read_text("the Hugging Face token in", path, error) : NULL, *rest;
    const char *token = text ? strtok_r(text, " \t\n", &rest) : NULL;
    bool ok =
        (!exists || text) &&
        (!token || (config.hf_token_header = allocated(format_text(BEARER "%s", token), error)));
    free(text);
    free(path);
    return ok;
}

const char *hub_token_advice(void) {
    if (uses_login)
        return config.hf_token_header
                   ? "your token does not open it. Ask for access on the model's page, or renew "
                     "the token with `hf auth login` or HF_TOKEN"
                   : "there is no token. Run `hf auth login`, or set HF_TOKEN";
    return config.hf_token_header
               ? "the server has an HF_TOKEN that does not open it"
               : "the server has no HF_TOKEN. It does not use the token of `hf auth login`, which "
                 "all its clients would share";
}

char *bearer_header(const char *source, const char *token, qd_error *error) {
    static const char spaces[] = " \t\r\n";
    const char *start = token + strspn(token, spaces), *end = start;
    while (isgraph((unsigned char)*end))
        end++;
    if (end > start && !end[strspn(end, spaces)])
        return allocated(format_text(BEARER "%.*s", (int)(end - start), start), error);
    qd_fail(error, QD_INVALID_OPTION, "%s must hold one token, such as hf_..., and nothing else",
            source);
    return NULL;
}

static bool load_write_token(qd_error *error) {
    const char *flag = "--hf-write-token-file", *path = config.hf_write_token_file;
    if (!path != !config.hf_destinations.count)
        return qd_fail(error, QD_INVALID_OPTION, "%s and --hf-destination go together", flag);
    if (!path)
        return true;
    char *token = config.hf_write_token = read_text(flag, path, error);
    char *header = token ? bearer_header(flag, token, error) : NULL;
    bool ok = header != NULL;
    free(header);
    return ok;
}

bool services_load(qd_error *error) {
    for (size_t i = 0; i < COUNT(variables); i++)
        if (!load(&variables[i], error))
            return false;
    if (!is_region(config.s3_region))
        return qd_fail(error, QD_INVALID_OPTION,
                       "AWS_REGION must be a name such as eu-west-1, not '%s'", config.s3_region);
    if (!config.s3_key_id != !config.s3_secret)
        return qd_fail(error, QD_INVALID_OPTION,
                       "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY go together");
    aws_url regional = aws_endpoint("s3", config.s3_region);
    return load_write_token(error) && allow_endpoint("HF_ENDPOINT", config.hf_endpoint, error) &&
           allow_endpoint("AWS_ENDPOINT_URL",
                          config.s3_endpoint ? config.s3_endpoint : regional.text, error);
}
