#include "http/listener.h"

#include <curl/curl.h>
#include <gnutls/gnutls.h>
#include <netdb.h>

#include "base/config.h"
#include "net/address.h"

enum { PROBE_SECONDS = 5 };

static void name_url(listener *self, const struct sockaddr_storage *address) {
    char host[80] = "", port[8] = "";
    getnameinfo((const struct sockaddr *)address, sizeof *address, host, sizeof host, port,
                sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(self->url, sizeof self->url,
             address->ss_family == AF_INET6 ? "%s://[%s]:%s" : "%s://%s:%s",
             config.tls_cert ? "https" : "http", host, port);
}

/* libmicrohttpd would refuse a bad pair too, but not say why. */
static bool load_certificate(listener *self, qd_error *error) {
    gnutls_certificate_credentials_t pair;
    if (!(self->certificate = read_text("--tls-cert", config.tls_cert, error)) ||
        !(self->key = read_text("--tls-key", config.tls_key, error)))
        return false;
    if (gnutls_certificate_allocate_credentials(&pair))
        return qd_fail_memory(error);
    int code = gnutls_certificate_set_x509_key_mem(
        pair, &(gnutls_datum_t){(void *)self->certificate, (unsigned)strlen(self->certificate)},
        &(gnutls_datum_t){(void *)self->key, (unsigned)strlen(self->key)}, GNUTLS_X509_FMT_PEM);
    gnutls_certificate_free_credentials(pair);
    return code >= 0 ||
           qd_fail(error, QD_INVALID_OPTION, "--tls-cert and --tls-key: %s", gnutls_strerror(code));
}

bool listener_is_exposed(void) {
    return !address_is_loopback((const struct sockaddr *)&config.listen.address);
}

bool listener_open(listener *self, qd_error *error) {
    if (config.tls_cert && !load_certificate(self, error))
        return false;
    struct sockaddr_storage bound = config.listen.address;
    socklen_t size =
        bound.ss_family == AF_INET6 ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in);
    int fd = self->socket = socket(bound.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    bool ok = (fd >= 0 && !setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) &&
               !bind(fd, (struct sockaddr *)&bound, size) && !listen(fd, SOMAXCONN) &&
               !getsockname(fd, (struct sockaddr *)&bound, &size)) ||
              qd_fail_errno(error, "listen there");
    name_url(self, &bound);
    return ok || qd_fail(error, error->code, "--listen %s: %s", strstr(self->url, "//") + 2,
                         error->detail);
}

/* Linux takes a connection to the wildcard address as one to loopback. The certificate is not
 * checked: it has the name that clients use, and nothing is sent or believed but the status. */
bool listener_probe(qd_error *error) {
    listener at;
    char url[sizeof at.url + sizeof "/healthz"];
    name_url(&at, &config.listen.address);
    snprintf(url, sizeof url, "%s/healthz", at.url);
    CURL *easy = curl_easy_init();
    long status = 0;
    curl_easy_setopt(easy, CURLOPT_URL, url);
    curl_easy_setopt(easy, CURLOPT_NOBODY, 1L);
    curl_easy_setopt(easy, CURLOPT_PROXY, "");
    curl_easy_setopt(easy, CURLOPT_TIMEOUT, (long)PROBE_SECONDS);
    curl_easy_setopt(easy, CURLOPT_SSL_VERIFYPEER, 0L);
    curl_easy_setopt(easy, CURLOPT_SSL_VERIFYHOST, 0L);
    CURLcode code = curl_easy_perform(easy);
    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_cleanup(easy);
    if (code)
        return qd_fail(error, QD_IO_ERROR, "%s: %s", url, curl_easy_strerror(code));
    return status == 200 || qd_fail(error, QD_IO_ERROR, "%s answered HTTP %ld", url, status);
}
