/* The sources come in the order of Amazon's own libraries: fixed keys, a web identity, and then a
 * container's endpoint. Those endpoints are not among the hosts that a client's URL may reach. */
#include "net/aws_keys.h"

#include <arpa/inet.h>
#include <pthread.h>

#include "base/config.h"
#include "base/log.h"
#include "base/services.h"
#include "net/address.h"
#include "net/xml.h"

#define STS_RESULT "/AssumeRoleWithWebIdentityResponse/AssumeRoleWithWebIdentityResult/Credentials/"
/* For credentials that tell no end, or one that by our clock has passed. */
#define ASSUMED_LIFE (60 * SECOND)
#define RETRY_DELAY (5 * SECOND)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static aws_keys current;
static moment renew_at, expires_at; /* by steady_now() */
static bool renewing;

bool aws_keys_exist(void) {
    return config.s3_key_id || config.identity_file || config.container_url;
}

void aws_keys_free(aws_keys *self) {
    free(self->id);
    free(self->secret);
    free(self->token_header);
    *self = (aws_keys){0};
}

static bool fill(aws_keys *self, const char *id, const char *secret, const char *token,
                 qd_error *error) {
    *self = (aws_keys){strdup(id), strdup(secret),
                       token ? format_text("x-amz-security-token: %s", token) : NULL};
    return (self->id && self->secret && (!token || self->token_header)) || qd_fail_memory(error);
}

typedef struct grant {
    aws_keys keys;
    moment life;
} grant;

enum { ID, SECRET, TOKEN, EXPIRATION, FIELDS };

static bool accept_grant(grant *into, const char *const *fields, qd_error *error) {
    for (size_t i = ID; i <= TOKEN; i++)
        if (fields[i] ? strpbrk(fields[i], "\r\n") != NULL : i != TOKEN)
            return qd_fail(error, UNAVAILABLE, "the reply holds no credentials");
    struct tm end = {0};
    bool dated = fields[EXPIRATION] && strptime(fields[EXPIRATION], "%Y-%m-%dT%H:%M:%S", &end);
    moment life = dated ? timegm(&end) * SECOND - now() : 0;
    into->life = life > 0 ? life : ASSUMED_LIFE;
    return fill(&into->keys, fields[ID], fields[SECRET], fields[TOKEN], error);
}

/* Whoever provides a token replaces its file now and then, so it is read each time. */
static char *read_token(const char *variable, const char *path, qd_error *error) {
    char *token = read_text(variable, path, error);
    if (!token)
        return NULL;
    token[strcspn(token, "\n")] = '\0';
    if (*token)
        return token;
    free(token);
    qd_fail(error, QD_INVALID_OPTION, "%s %s: it is empty", variable, path);
    return NULL;
}

static char *identity_form(qd_error *error) {
    if (!config.role_arn) {
        qd_fail(error, QD_INVALID_OPTION, "AWS_WEB_IDENTITY_TOKEN_FILE needs AWS_ROLE_ARN");
        return NULL;
    }
    char *plain = read_token("AWS_WEB_IDENTITY_TOKEN_FILE", config.identity_file, error);
    char *token = plain ? url_escape(plain, error) : NULL;
    char *role = url_escape(config.role_arn, error),
         *session = url_escape(config.role_session, error), *form = NULL;
    if (token && role && session)
        form = allocated(format_text("Action=AssumeRoleWithWebIdentity&Version=2011-06-15"
                                     "&RoleArn=%s&RoleSessionName=%s&WebIdentityToken=%s",
                                     role, session, token),
                         error);
    free(plain);
    free(token);
    free(role);
    free(session);
    return form;
}

static bool ask_sts(client *via, grant *into, qd_error *error) {
    char *form = identity_form(error);
    if (!form)
        return false;
    aws_url regional = aws_endpoint("sts", config.s3_region);
    excerpt body = {qd_source_memory(form, strlen(form)), 0, strlen(form)};
    bool ok =
        client_send(via,
                    &(exchange){"POST", config.sts_endpoint ? config.sts_endpoint : regional.text,
                                "Content-Type: application/x-www-form-urlencoded", &body,
                                .operators_own = true},
                    error);
    json_t *reply = xml_read(via->text, via->text_bytes);
    const char *code = xml_text(reply, "/ErrorResponse/Error/Code", 0);
    const char *fields[FIELDS] = {xml_text(reply, STS_RESULT "AccessKeyId", 0),
                                  xml_text(reply, STS_RESULT "SecretAccessKey", 0),
                                  xml_text(reply, STS_RESULT "SessionToken", 0),
                                  xml_text(reply, STS_RESULT "Expiration", 0)};
    if (!ok && code)
        qd_fail(error, error->code, "%s (%.60s)", error->detail, code);
    ok = ok && accept_grant(into, fields, error);
    json_decref(reply);
    free(form);
    return ok;
}

/* Without TLS, only this machine and the addresses of Amazon's container services are trusted. */
static bool check_container_url(qd_error *error) {
    static const char *const hosts[] = {"localhost", "[::1]", ECS_HOST, "169.254.170.23",
                                        "[fd00:ec2::23]"};
    struct sockaddr_in four = {.sin_family = AF_INET};
    origin at;
    bool valid = url_origin(config.container_url, &at, error);
    bool ok = is(at.scheme, "https") || (inet_pton(AF_INET, at.host, &four.sin_addr) == 1 &&
                                         address_is_loopback((struct sockaddr *)&four));
    for (size_t i = 0; i < COUNT(hosts); i++)
        ok |= is(at.host, hosts[i]);
    return (valid && ok) ||
           qd_fail(error, QD_INVALID_OPTION,
                   "AWS_CONTAINER_CREDENTIALS_FULL_URI must be https://, or else name loopback or "
                   "a container service's own address");
}

static bool ask_container(client *via, grant *into, qd_error *error) {
    static const char *const names[FIELDS] = {"AccessKeyId", "SecretAccessKey", "Token",
                                              "Expiration"};
    const char *file = config.container_token_file, *fields[FIELDS];
    char *from_file =
        file ? read_token("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", file, error) : NULL;
    const char *token = file ? from_file : config.container_token;
    char *header = token ? allocated(format_text("Authorization: %s", token), error) : NULL;
    bool ok =
        (header || !(file || token)) && check_container_url(error) &&
        client_send(via, &(exchange){"GET", config.container_url, header, .operators_own = true},
                    error);
    json_t *reply = ok && via->text ? json_loadb(via->text, via->text_bytes, 0, NULL) : NULL;
    for (size_t i = 0; i < FIELDS; i++)
        fields[i] = json_string_value(json_object_get(reply, names[i]));
    ok = ok && accept_grant(into, fields, error);
    json_decref(reply);
    free(header);
    free(from_file);
    return ok;
}

/* Called with the lock, which it lets go of while it asks. Half of their life leaves time for many
 * more tries. */
static bool renew(const client *for_client, qd_error *error) {
    client via = {for_client->progress, for_client->failure, .status = 0};
    grant fresh = {.life = 0};
    renewing = true;
    pthread_mutex_unlock(&lock);
    bool ok = (config.identity_file ? ask_sts : ask_container)(&via, &fresh, error);
    client_free(&via);
    pthread_mutex_lock(&lock);
    renewing = false;
    moment time = steady_now();
    renew_at = time + (ok ? fresh.life / 2 : MIN(RETRY_DELAY, (expires_at - time) / 2));
    aws_keys_free(ok ? &current : &fresh.keys);
    if (ok) {
        current = fresh.keys;
        expires_at = time + fresh.life;
    } else if (!qd_error_is(error, QD_CANCELLED)) {
        qd_fail(error, via.failure, "cannot get credentials for S3: %s", error->detail);
        if (time < expires_at) /* and so no client will hear of it */
            log_error(NULL, error);
    }
    return ok || time < expires_at;
}

bool aws_keys_get(aws_keys *copy, const client *via, qd_error *error) {
    if (config.s3_key_id)
        return fill(copy, config.s3_key_id, config.s3_secret, config.s3_token, error);
    bool ok = true;
    pthread_mutex_lock(&lock);
    while (ok && renewing && steady_now() >= expires_at) {
        pthread_mutex_unlock(&lock);
        ok = client_pause(via, 10 * MILLISECOND, error);
        pthread_mutex_lock(&lock);
    }
    ok = ok && (renewing || steady_now() < MIN(renew_at, expires_at) || renew(via, error)) &&
         fill(copy, current.id, current.secret, NULL, error) &&
         (!current.token_header ||
          (copy->token_header = allocated(strdup(current.token_header), error)));
    pthread_mutex_unlock(&lock);
    return ok;
}

bool aws_keys_expire(void) {
    pthread_mutex_lock(&lock);
    expires_at = 0;
    pthread_mutex_unlock(&lock);
    return !config.s3_key_id;
}
