/* The part of gRPC that we need: calls over a Unix socket that take an empty message and return one
 * message.
 *
 * This uses nghttp2 itself, which the device plugin's health socket needs anyway. libcurl would not
 * do: version 7.76, which RHEL 9 has, often loses the trailer that holds a call's status, and
 * loading it would cost some 5 ms of CPU in every round. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "common/text.h"

/* Each message follows one byte that says whether it is compressed, and four that give its size. */
#define GRPC_PREFIX_BYTES 5
#define GRPC_CONTENT_TYPE "application/grpc"
#define GRPC_HEADER(name, value) \
    ((nghttp2_nv){(uint8_t *)(name), (uint8_t *)(value), strlen(name), strlen(value), 0})

/* True if the body is exactly one uncompressed message with its prefix. */
bool grpc_is_one_message(const struct text *body);

/* Blocks, and gives the reply's message without its prefix. Returns -EREMOTEIO unless the server
 * ends the call with a grpc-status of 0. */
int grpc_call(const char *socket_path, const char *method, uint64_t timeout_usec, struct text *ret);
