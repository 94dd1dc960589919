/* gRPC over a Unix socket, for calls that take an empty message and give one. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "common/text.h"

/* Before each message: a byte that says "not compressed", and its length in four. */
#define GRPC_PREFIX_BYTES 5
#define GRPC_CONTENT_TYPE "application/grpc"
#define GRPC_HEADER(name, value) \
    ((nghttp2_nv){(uint8_t *)(name), (uint8_t *)(value), strlen(name), strlen(value), 0})

/* Whether a body is exactly one message, with its prefix. */
bool grpc_is_one_message(const struct text *body);

/* Blocks. Gives the reply's message, without its prefix. -EREMOTEIO if the server refuses. */
int grpc_call(const char *socket_path, const char *method, uint64_t timeout_usec, struct text *ret);
