#pragma once

#include <sys/socket.h>

/* "127.0.0.1:9835", "[::1]:9835", or ":9835" for every IPv4 address. No name is looked up. */
int address_parse(const char *string, struct sockaddr_storage *ret);
