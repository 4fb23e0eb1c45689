/* The kinds of value that a setting can have. */
#ifndef BASE_VALUES_H
#define BASE_VALUES_H

/* Returns NULL, or what the value should have been. */
typedef const char *parser(const char *text, void *target);

parser parse_size, parse_size_or_zero;         /* into a uint64_t */
parser parse_count, parse_threads;             /* likewise */
parser parse_time, parse_timeout, parse_lease; /* a moment */
parser parse_role;                             /* replica_role */
parser parse_path, parse_url, parse_isa;       /* a text */
parser parse_folder, parse_host, parse_bucket; /* one more of a text_list */
parser parse_repositories;                     /* likewise */
parser parse_address;                          /* a listen_address */
parser parse_switch;                           /* a bool */

/* A value of the settings file, without its quotes and without a comment; inih knows only those
 * that begin with a semicolon. The caller frees it. */
char *ini_value(const char *text);

#endif
