/* A sample: a probe's facts with their time, or its error. The sampler owns each sample. */
#pragma once

#include "common/macro.h"
#include "model/probe-list.h"

#define READING_SIZE 256

/* The latest result of one probe for one subject. */
struct sample {
    const void *facts;          /* NULL if there is no result */
    const void *earlier_facts;  /* the result before it, or NULL */
    const void *last_facts;     /* the latest result that there was, whatever has failed since */
    int error;                  /* why there is none: -ETIME if the probe was late */
    char reading[READING_SIZE]; /* what the probe was at, when it failed */
    unsigned n_failures;        /* in a row */
    uint64_t started_usec;      /* 0 until the first attempt has ended */
    uint64_t stuck_since_usec;  /* when a child that is still there was sent SIGKILL */
};

/* True if the failure says nothing about the subject: there was no child, or it died, ran short of
 * something, or never got the CPU. */
static inline bool sample_is_our_trouble(const struct sample *sample) {
    return sample->error == -ECANCELED || sample->error == -ENOMEM || sample->error == -EMFILE ||
           sample->error == -ENFILE ||
           (!*sample->reading && (sample->error == -EAGAIN || sample->error == -ETIME));
}
