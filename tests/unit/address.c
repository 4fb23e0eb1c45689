/* The verdicts are those of IANA's special-purpose registries. Nothing here opens a socket. */
#include "../../server/net/address.h"

#include <arpa/inet.h>
#include <stdio.h>

#include "suites.h"

static const char reachable[] =
    "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 "
    "169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 192.0.1.0 192.167.255.255 192.169.0.0 "
    "198.17.255.255 198.20.0.0 223.255.255.255 2000::1 2001:200::1 2001:db9:: 2606:4700::1111 "
    "3fff:1000:: ::ffff:8.8.8.8 64:ff9b::8.8.8.8 2002:808:808::1";

static const char special[] =
    "0.0.0.0 0.255.255.255 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1 "
    "127.255.255.255 168.63.129.16 169.254.0.0 169.254.169.254 172.16.0.0 172.31.255.255 "
    "192.0.0.192 192.0.2.1 192.88.99.1 192.168.0.0 192.168.255.255 198.18.0.0 198.19.255.255 "
    "198.51.100.1 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255 "
    ":: ::1 ::8.8.8.8 100::1 1fff:: 4000:: fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1 "
    "2001::1 2001:1ff:: 2001:db8::1 3fff:fff:: "
    "::ffff:127.0.0.1 ::ffff:10.0.0.1 ::ffff:0:8.8.8.8 64:ff9b::169.254.169.254 "
    "64:ff9b:1::8.8.8.8 2002:7f00:1:: 2002:c0a8:101::8.8.8.8";

static void expect(const char *list, bool verdict) {
    char text[INET6_ADDRSTRLEN];
    for (int length; sscanf(list, "%45s%n", text, &length) == 1; list += length) {
        struct sockaddr_in four = {.sin_family = AF_INET};
        struct sockaddr_in6 six = {.sin6_family = AF_INET6};
        bool is_four = inet_pton(AF_INET, text, &four.sin_addr);
        ck_assert_msg(is_four || inet_pton(AF_INET6, text, &six.sin6_addr), "%s", text);
        ck_assert_msg(address_is_public(is_four ? (void *)&four : (void *)&six) == verdict, "%s",
                      text);
    }
}

START_TEST(addresses_beside_the_special_blocks_are_public) { expect(reachable, true); }
END_TEST

START_TEST(special_addresses_are_not_public_in_any_wrapping) {
    expect(special, false);
    ck_assert(!address_is_public(&(struct sockaddr){.sa_family = AF_UNIX}));
}
END_TEST

TCase *address_tests(void) {
    TCase *tests = tcase_create("address");
    tcase_add_test(tests, addresses_beside_the_special_blocks_are_public);
    tcase_add_test(tests, special_addresses_are_not_public_in_any_wrapping);
    return tests;
}
