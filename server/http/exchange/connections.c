/* libmicrohttpd's timeout is put off by every byte, so a client could keep its place with a byte a
 * minute. The kernel's counts show how much has really moved, be it headers, a body or a reply. */
#include "http/exchange/connections.h"

#include <gnutls/gnutls.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sys/queue.h>

#include "base/config.h"
#include "base/metrics.h"

/* For one that is past the limit, to make its request in. */
#define SURPLUS_TIME (2 * SECOND)

typedef enum peer_state { TIMED, RENEWED, PAUSED } peer_state;

struct peer {
    int socket;
    _Atomic peer_state state;
    _Atomic bool surplus;
    moment since;
    uint64_t moved; /* when it was last judged */
    LIST_ENTRY(peer) link;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, peer) peers;
static _Atomic size_t count;

static int socket_of(struct MHD_Connection *connection) {
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

/* A socket is closed only after this has been told, so those in the list are open. */
void connections_notify(void *unused, struct MHD_Connection *connection, void **context,
                        enum MHD_ConnectionNotificationCode what) {
    (void)unused;
    peer *self = *context;
    pthread_mutex_lock(&lock);
    if (what == MHD_CONNECTION_NOTIFY_STARTED && (*context = self = malloc(sizeof *self))) {
        *self = (peer){socket_of(connection), .surplus = ++count > config.max_connections,
                       .since = steady_now()};
        LIST_INSERT_HEAD(&peers, self, link);
    } else if (self) {
        LIST_REMOVE(self, link);
        free(self);
        count--;
    }
    pthread_mutex_unlock(&lock);
}

static bool has_kept_pace(peer *self, moment span) {
    struct tcp_info counts = {0};
    getsockopt(self->socket, IPPROTO_TCP, TCP_INFO, &counts, &(socklen_t){sizeof counts});
    uint64_t before = self->moved;
    self->moved = counts.tcpi_bytes_received + counts.tcpi_bytes_acked;
    /* One that has never sent a byte is left to the timeout. */
    return !self->moved ||
           (double)(self->moved - before) >= (double)config.min_rate * (double)span / SECOND;
}

void connections_judge(void) {
    moment time = steady_now();
    pthread_mutex_lock(&lock);
    for (peer *p = LIST_FIRST(&peers); p; p = LIST_NEXT(p, link)) {
        peer_state state = RENEWED;
        bool surplus = p->surplus && count > config.max_connections;
        if (atomic_compare_exchange_strong(&p->state, &state, TIMED) || state == PAUSED)
            p->since = time;
        if (time - p->since < (surplus ? SURPLUS_TIME : config.idle_timeout))
            continue;
        if (surplus || !has_kept_pace(p, time - p->since)) {
            shutdown(p->socket, SHUT_RDWR);
            metrics.slow_clients++;
        }
        p->since = time;
    }
    pthread_mutex_unlock(&lock);
}

size_t connections_count(void) { return count; }

peer *peer_of(struct MHD_Connection *connection) {
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

bool peer_admit(peer *self, qd_error *error) {
    if (self->surplus && count <= config.max_connections)
        self->surplus = false;
    return !self->surplus ||
           qd_fail(error, TOO_MANY_CONNECTIONS,
                   "the server has its --max-connections of %" PRIu64 "; try again shortly",
                   config.max_connections);
}

void peer_renew(peer *self) { self->state = RENEWED; }
void peer_pause(peer *self) { self->state = PAUSED; }

void connection_write(struct MHD_Connection *connection, const char *text) {
    if (config.tls_cert)
        gnutls_record_send(
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session,
            text, strlen(text));
    else
        send(socket_of(connection), text, strlen(text), MSG_DONTWAIT);
}
