/* The blocks are those that IANA's special-purpose registries do not call globally reachable. */
#include "net/address.h"

#include <netinet/in.h>
#include <stdint.h>
#include <string.h>

typedef struct block {
    uint8_t prefix[16];
    int bits; /* 0 ends a table */
    enum { PRIVATE, PUBLIC, HOLDS_IPV4 } verdict;
    int ipv4_at;
} block;

/* In each table the first match wins, and the last row is for all the rest. */
static const block ipv4[] = {
    {{0}, .bits = 8},                 /* this network */
    {{10}, .bits = 8},                /* private */
    {{100, 64}, .bits = 10},          /* carrier-grade NAT */
    {{127}, .bits = 8},               /* loopback */
    {{168, 63, 129, 16}, .bits = 32}, /* not IANA's: Azure's door to a machine's host */
    {{169, 254}, .bits = 16},         /* link-local */
    {{172, 16}, .bits = 12},          /* private */
    {{192, 0, 0}, .bits = 24},        /* protocol assignments */
    {{192, 0, 2}, .bits = 24},        /* documentation */
    {{192, 88, 99}, .bits = 24},      /* 6to4 relays */
    {{192, 168}, .bits = 16},         /* private */
    {{198, 18}, .bits = 15},          /* benchmarking */
    {{198, 51, 100}, .bits = 24},     /* documentation */
    {{203, 0, 113}, .bits = 24},      /* documentation */
    {{224}, .bits = 3},               /* multicast, reserved and broadcast */
    {.verdict = PUBLIC},
};

static const block ipv6[] = {
    {{[10] = 0xff, 0xff}, 96, HOLDS_IPV4, 12},   /* mapped */
    {{0, 0x64, 0xff, 0x9b}, 96, HOLDS_IPV4, 12}, /* NAT64 */
    {{0x20, 0x02}, 16, HOLDS_IPV4, 2},           /* 6to4 */
    {{0x20, 0x01}, .bits = 23},                  /* protocol assignments, Teredo among them */
    {{0x20, 0x01, 0x0d, 0xb8}, .bits = 32},      /* documentation */
    {{0x3f, 0xff}, .bits = 20},                  /* documentation */
    {{0x20}, 3, .verdict = PUBLIC},              /* global unicast */
    {.verdict = PRIVATE},
};

static bool holds(const block *b, const uint8_t *bytes) {
    int whole = b->bits / 8, rest = b->bits % 8;
    return !memcmp(bytes, b->prefix, (size_t)whole) &&
           (!rest || (bytes[whole] ^ b->prefix[whole]) >> (8 - rest) == 0);
}

static bool judge(const block *b, const uint8_t *bytes) {
    while (!holds(b, bytes))
        b++;
    return b->verdict == HOLDS_IPV4 ? judge(ipv4, bytes + b->ipv4_at) : b->verdict == PUBLIC;
}

bool address_is_public(const struct sockaddr *address) {
    if (address->sa_family == AF_INET)
        return judge(ipv4, (const uint8_t *)&((const struct sockaddr_in *)address)->sin_addr);
    return address->sa_family == AF_INET6 &&
           judge(ipv6, ((const struct sockaddr_in6 *)address)->sin6_addr.s6_addr);
}

bool address_is_loopback(const struct sockaddr *address) {
    if (address->sa_family == AF_INET)
        return *(const uint8_t *)&((const struct sockaddr_in *)address)->sin_addr == IN_LOOPBACKNET;
    const struct in6_addr *six = &((const struct sockaddr_in6 *)address)->sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(six) ||
           (IN6_IS_ADDR_V4MAPPED(six) && six->s6_addr[12] == IN_LOOPBACKNET);
}
