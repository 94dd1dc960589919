/* What a listener's log says of its session and of the jobs that it is offered.
 *
 * A listener has no worker while it acquires a job, and no single line tells that it is doing so:
 * an idle refresh of its token ends in the same lines. So the log is read as a story, and an offer
 * is followed from its first sign until a worker has the job or the listener gives it up. The
 * wording is that of runners 2.324 to 2.336, in both message flows. */
#pragma once

#include "common/clock.h"
#include "common/macro.h"

struct listener_story {
    bool lacks_session; /* the last attempt at a session failed */
    bool has_conflict;  /* because another session has its name */
    bool has_offer;
    uint64_t offer_wall_usec;        /* of that offer's first sign; 0 if the line has no date */
    bool has_job;                    /* a job has started and not finished */
    bool is_polling;                 /* the last line is one that precedes a poll */
    bool watches_worker;             /* the last line is one that follows a worker's start */
    bool is_offer_certain;           /* a line names the offer, which is not merely inferred */
    bool is_too_old;                 /* GitHub has refused its version */
    uint64_t lost_service_wall_usec; /* of the last failed poll, if none has worked since; or 0 */
    uint64_t failed_call_wall_usec;  /* of the last failed poll or renewal of a job; or 0 */
};

/* A request may take 100 s, and each further try is logged. A longer silence ends an offer. */
#define OFFER_SILENCE_USEC (2 * USEC_PER_MINUTE)
/* A listener that cannot reach the service logs a failure at least this often. In the newer flow
 * it logs nothing once a poll works again. */
#define RETRY_SILENCE_USEC (3 * USEC_PER_MINUTE)
/* After this long the service has taken an offered job away again. */
#define OFFER_LIMIT_USEC (10 * USEC_PER_MINUTE)

/* Does no I/O. `log` may begin anywhere in the file, and is cut into lines in place. */
struct listener_story listener_story_parse(char *log);
