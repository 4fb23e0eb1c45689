#include "base/services.h"

#include "base/config.h"
#include "base/url.h"

typedef struct variable {
    const char *names[2]; /* the first that is set wins */
    char **target;
    const char *prefix, *fallback;
} variable;

static const variable variables[] = {
    {{"HF_ENDPOINT"}, &config.hf_endpoint, "", "https://huggingface.co"},
    {{"HF_TOKEN"}, &config.hf_token_header, "Authorization: Bearer ", NULL},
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
    return allow_endpoint("HF_ENDPOINT", config.hf_endpoint, error) &&
           allow_endpoint("AWS_ENDPOINT_URL",
                          config.s3_endpoint ? config.s3_endpoint : regional.text, error);
}
