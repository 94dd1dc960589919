/* The handlers of the routes, and what they share: finding what a request names, and waiting.
 *
 * A handler never blocks. It is called on each pass until it has answered, and keeps its progress
 * in the request. The functions here that return false have either answered the request or arranged
 * for a later pass, and the handler should then return. */
#pragma once

#include "daemon/api/api.h"

typedef void route_handler(struct api *api, struct request *request);

/* queries.c */
route_handler handle_status, handle_metrics, handle_healthz, handle_history, handle_preview;
/* hooks.c */
route_handler handle_job_started, handle_job_completed, handle_env;
/* gate.c */
route_handler handle_wait;
/* commands.c */
route_handler handle_hold, handle_release, handle_restart, handle_clear, handle_ignore,
    handle_reload, handle_retire, handle_clean, handle_repair, handle_test;

/* Finds the runner that the request names. *ret is NULL if it names none. */
bool request_find_runner(struct api *api, struct request *request, struct runner **ret);
/* Finds the address of the GPU that the request names. It is empty if the request names none. */
bool request_find_gpu(struct api *api, struct request *request, char ret[static PCI_ADDRESS_SIZE]);
/* Finds the runner of the pod from which the request comes. *ret is NULL outside a runner's pod. */
bool request_find_pod(struct api *api, struct request *request, struct runner **ret);
/* Finds the runner for which a hook speaks, and sets request->worker if the hook is part of a job.
 * *ret is NULL if that runner is not known. */
bool request_find_own_runner(struct api *api, struct request *request, struct runner **ret);

/* When the caller began to wait, which may have been in an earlier request. */
uint64_t request_since_usec(const struct request *request);
/* True once a caller that named a patience has waited that long in this request. */
bool request_is_out_of_patience(struct api *api, const struct request *request);
/* Answers 202 with the reason, which may be NULL, once the caller's patience is up. */
void request_keep_waiting(struct api *api, struct request *request, const char *reason);

/* True once this long has passed since the request's phase began. */
bool request_has_waited(struct api *api, const struct request *request, uint64_t usec);
/* Begins the next phase, and asks for another pass. */
void request_next_phase(struct api *api, struct request *request);
/* Marks the present state as the one to be saved. Later calls do not move the mark. */
void request_begin_saving(struct api *api, struct request *request);
/* Begins saving, and returns whether the marked state is saved and, if `published`, published. A
 * stuck disk is waited for only briefly. */
bool request_is_saved(struct api *api, struct request *request, bool published);

/* For inquiry_spec.on_done, with the node: has a pass deliver the answer. */
void request_on_answer(struct answer *answer, const void *notes, void *node);
/* Replies with request->answer once the child has given it. `failure` opens an error's message. */
void request_relay_answer(struct request *request, const char *failure);
