/* What the routes share. */
#pragma once

#include "daemon/api/api.h"

/* The runner that the request names, or NULL for none. Returns false, having answered, if there
 * is no such runner. */
bool request_find_runner(struct api *api, struct request *request, struct runner **ret);
/* Likewise for "gpu". The address is empty if it names none. */
bool request_find_gpu(struct api *api, struct request *request, char ret[static PCI_ADDRESS_SIZE]);

/* A caller may wait in several short requests, so that it can tell a slow answer from a dead
 * daemon. It sends "patience_ms", gets 202 with the reason, and asks again with "waited_ms". */
uint64_t request_since_usec(const struct request *request);
void request_keep_waiting(struct api *api, struct request *request, const char *reason);

/* Returns false, and arranges another pass, until this long after the request's stage began. */
bool request_has_waited(struct api *api, const struct request *request, uint64_t usec);
void request_next_stage(struct api *api, struct request *request);
/* Whether what was true at the first call has been saved and, if `published`, published. It does
 * not wait long for a stuck disk. */
bool request_is_saved(struct api *api, struct request *request, bool published);

/* For inquiry_spec.on_done, with the node: has a pass deliver the answer. */
void request_on_answer(struct answer *answer, const void *notes, void *node);
/* Replies with request->answer once the child has given it. `failure` opens an error's message. */
void request_relay_answer(struct request *request, const char *failure);
