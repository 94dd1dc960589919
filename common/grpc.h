/* The part of gRPC that we need: calls over a Unix socket that take an empty message and return one
 * message. libcurl speaks the HTTP/2, so in the daemon only a child may make a call. */
#pragma once

#include "common/text.h"

/* Each message follows one byte that says whether it is compressed, and four that give its size. */
#define GRPC_PREFIX_BYTES 5
#define GRPC_CONTENT_TYPE "application/grpc"

/* True if the body is exactly one uncompressed message with its prefix. */
bool grpc_is_one_message(const struct text *body);

/* Blocks, and gives the reply's message without its prefix. Returns -EREMOTEIO unless the server
 * ends the call with a grpc-status of 0. */
int grpc_call(const char *socket_path, const char *method, uint64_t timeout_usec, struct text *ret);
