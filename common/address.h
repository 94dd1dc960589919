/* Parses the addresses that we listen on. Names are not looked up, since that could block. */
#pragma once

#include <sys/socket.h>

/* Accepts "127.0.0.1:9835", "localhost:9835", "[::1]:9835", or ":9835" for every IPv4 address. */
int address_parse(const char *string, struct sockaddr_storage *ret);
