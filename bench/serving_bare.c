/* The yardstick: takes an upload into memory, and replies with a quarter as many bytes. It serves
 * one request at a time, on the listening socket that is its standard input. */
#include <microhttpd.h>
#include <string.h>
#include <unistd.h>

static char held[80 << 20];
static size_t used;

static enum MHD_Result serve(void *unused, struct MHD_Connection *connection, const char *path,
                             const char *method, const char *version, const char *data,
                             size_t *bytes, void **state) {
    (void)unused, (void)path, (void)method, (void)version;
    if (!*state) {
        *state = held;
        used = 0;
        return MHD_YES;
    }
    if (*bytes > sizeof held - used)
        return MHD_NO;
    if (*bytes) {
        memcpy(held + used, data, *bytes);
        used += *bytes;
        *bytes = 0;
        return MHD_YES;
    }
    struct MHD_Response *response =
        MHD_create_response_from_buffer(used / 4, held, MHD_RESPMEM_PERSISTENT);
    enum MHD_Result result = MHD_queue_response(connection, MHD_HTTP_OK, response);
    MHD_destroy_response(response);
    return result;
}

int main(void) {
    return !MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD, 0, NULL, NULL, serve, NULL,
                             MHD_OPTION_LISTEN_SOCKET, STDIN_FILENO,
                             MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)256 << 10,
                             MHD_OPTION_END) ||
           pause();
}
