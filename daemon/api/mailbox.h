/* The Node's annotations through which an operator makes a request and gets its answer. All of this
 * runs in a child of node-requests.c, which may be killed at any moment.
 *
 * Taking a request is one write. It removes the request, and puts it into a second annotation with
 * the daemon's ticket. The daemon acts only on a request that bears its present ticket, and saves
 * the next ticket in the same write as the effect. So a crash neither loses nor repeats a request,
 * and a daemon that has lost its state knows no ticket, and repeats nothing. */
#pragma once

#include "daemon/api/request-words.h"
#include "daemon/report/orchestrator.h"

enum request_result {
    RESULT_WORKING,
    RESULT_DONE,
    RESULT_FAILED,
    RESULT_REFUSED,
};

extern const char *const request_result_names[RESULT_REFUSED + 1];

struct mailbox {
    uint64_t ticket; /* for the next request */
    /* Of the request that had the ticket before. */
    enum request_result result;
    char *answer; /* lines, of which the first is the request; NULL if there has been none */
};

/* Has room to show that a request is too long. */
#define MAILBOX_REQUEST_SIZE (REQUEST_WORDS_MAX + 8)

/* Waits until there is something to do on the Node, and does it. Returns 0 if a request is to be
 * carried out, -EINPROGRESS if it is to be called again at once, and -ETIME if nothing has come. */
int mailbox_visit(struct delivery *delivery, const struct mailbox *mailbox,
                  char ret_request[static MAILBOX_REQUEST_SIZE]);

/* In the daemon: tells of an answer that no longer has a place on the Node. */
void mailbox_queue_event(struct reports *reports, enum request_result result, const char *answer);
