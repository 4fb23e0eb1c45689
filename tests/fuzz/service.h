/* The server's own parsers. */
#ifndef FUZZ_SERVICE_H
#define FUZZ_SERVICE_H

#include <stddef.h>

/* Gives the text to each of them. None of them uses the network. */
void parse_as_service(const char *bytes, size_t size);

#endif
