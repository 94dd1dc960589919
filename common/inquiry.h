/* Asks a child for an answer that the daemon must not work out itself, because that may block or
 * would change the daemon's own state.
 *
 * An inquiry runs one child at a time, so that children do not pile up behind a stuck disk. The
 * answer belongs to whoever asked, so the next question cannot take it away. An asker may leave at
 * any time, and the child then still finishes its work.
 *
 * The child sees a copy of its parent's memory, but the parent's tasks are not its own. It must
 * call nothing that starts or ends a task. */
#pragma once

#include "common/json.h"
#include "common/task.h"

/* The asker's side. It starts zeroed, and must not move until answer_done(). */
struct answer {
    struct inquiry *awaited; /* NULL unless the child is still at work */
    int result;              /* as for task_spec.on_done; -EFBIG if the text did not fit */
    char *text;              /* a line of JSON, which only the child has parsed; or NULL */
};

struct inquiry_spec {
    uint64_t timeout_usec;
    size_t text_max_bytes;
    /* The size of the child's notes: zeroed memory that the parent can read even if the child fails
     * or is killed. The notes must hold no pointers. */
    size_t notes_size;

    /* Runs in the child. It may set *ret, which becomes the answer's text. */
    int (*run)(const void *question, void *notes, json_t **ret);
    const void *question; /* need only last until inquiry_start() returns */

    /* Runs in the parent exactly once, even if the asker has left, and may amend the answer.
     * `notes` is NULL if no child could be started. */
    void (*on_done)(struct answer *answer, const void *notes, void *userdata);
    void *userdata;
};

/* A zeroed inquiry is idle. It must not move while it is busy. */
struct inquiry {
    struct inquiry_spec spec;
    struct task *task;
    struct answer *answer; /* NULL if nobody waits for it */
};

/* The inquiry must not be busy. `answer` may be NULL, where on_done is all that is needed. */
void inquiry_start(struct inquiry *inquiry, sd_event *event, const struct inquiry_spec *spec,
                   struct answer *answer);
/* True for as long as the child exists, which can be long after its deadline. */
bool inquiry_is_busy(const struct inquiry *inquiry);
/* True if the child has missed its deadline and has not gone yet. */
bool inquiry_is_stuck(const struct inquiry *inquiry);
/* Ends the child, without a call of on_done. */
void inquiry_done(struct inquiry *inquiry);

/* Sets the answer's text, and takes over `value`. */
void answer_set(struct answer *answer, json_t *value);
/* Frees the text, and stops waiting for one. */
void answer_done(struct answer *answer);
