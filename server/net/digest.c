#include "net/digest.h"

bool digest_of(const client *via, const excerpt *whole, gnutls_digest_algorithm_t algorithm,
               unsigned char *digest, qd_error *error) {
    unsigned char block[64 << 10];
    gnutls_hash_hd_t hash;
    if (gnutls_hash_init(&hash, algorithm))
        return qd_fail(error, QD_IO_ERROR, "this system does not allow %s, which the upload needs",
                       gnutls_digest_get_name(algorithm));
    bool ok = true;
    for (uint64_t at = 0; ok && at < whole->bytes; at += sizeof block) {
        size_t bytes = MIN(sizeof block, whole->bytes - at);
        ok = (!at || client_goes_on(via, error)) &&
             qd_source_read(&whole->source, whole->offset + at, block, bytes, error) &&
             !gnutls_hash(hash, block, bytes);
    }
    gnutls_hash_deinit(hash, digest);
    return ok;
}

char *base64_of(const void *data, size_t bytes, qd_error *error) {
    gnutls_datum_t encoded = {NULL, 0};
    char *text = !bytes ? strdup("")
                 : gnutls_base64_encode2(&(gnutls_datum_t){(void *)data, (unsigned)bytes}, &encoded)
                     ? NULL
                     : strndup((char *)encoded.data, encoded.size);
    gnutls_free(encoded.data);
    return allocated(text, error);
}
