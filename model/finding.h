/* A finding is one check's result for one subject. */
#pragma once

#include "common/bitset.h"
#include "common/clock.h"
#include "common/text.h"
#include "config/gpu-list.h"

/* In rising order of concern. */
enum status {
    STATUS_SKIP,
    STATUS_OK,
    STATUS_WARN,
    STATUS_UNKNOWN,
    STATUS_FAIL,
};

enum verdict {
    VERDICT_HEALTHY,
    VERDICT_UNKNOWN,
    VERDICT_UNHEALTHY,
};

#define RUNNER_NAME_SIZE 64
#define CHECK_NAME_SIZE 72

/* What the rest of the daemon must know of a check. Its row says so, and its findings carry it. */
enum trait {
    TRAIT_OF_GPUS = 1 << 0,     /* it rests under a hold, and spares a runner that needs no GPU */
    TRAIT_OF_DISKS = 1 << 1,    /* making room may cure it */
    TRAIT_OF_VRAM = 1 << 2,     /* it fails while a GPU's memory is in use */
    TRAIT_KERNEL_LOG = 1 << 3,  /* it judges the kernel's log */
    TRAIT_MUST_ANSWER = 1 << 4, /* it fails if what it used to read can be read no more */
};

struct runner;

struct finding {
    char check[CHECK_NAME_SIZE];
    enum status status;
    char *subject;
    char *message;
    char *advice;         /* may be NULL */
    size_t public_length; /* if not 0, the rest of the message names a job's files */

    /* What it counts against: one runner, else the users of one GPU, else every runner. */
    const struct runner *runner;

    char gpu[PCI_ADDRESS_SIZE];
    uint32_t partitions;         /* a mask of that GPU's partitions; 0 for all */
    const struct runner *spared; /* one of those users, whose own job is the cause */

    /* How a failure behaves. A check sets these. */
    bool may_pass;           /* it can end by itself, so a job should wait for it */
    bool ends_soon;          /* it is about to, so a job waits longer */
    bool provisional;        /* the end of a job should cure it, so it is not confirmed yet */
    bool our_trouble;        /* it is unknown through no fault of the node's */
    bool needs_no_sample;    /* it rests on the kernel's log alone */
    bool costly;             /* it is not measured again for a hook */
    bool is_confirmed;       /* it needs no second sample */
    bool invites_test;       /* a pass of the built-in test would end it */
    bool delays_return;      /* though no failure, it keeps a withdrawn runner out */
    bool points_at_hardware; /* if its latch returns after a reboot, only `clear` ends that */
    bool is_unclaimed; /* it is about something that a job may have left, and no remedy may touch */
    uint64_t began_ticks;      /* of that thing; 0 if it is not known */
    uint64_t confirm_usec;     /* the time to the second sample; 0 for the usual */
    uint64_t tested_usec;      /* when the test that it rests on began; 0 if none */
    uint64_t second_look_usec; /* if not 0, a sample this much later may show a fault */
    uint64_t latch_after_usec; /* how long it must last to latch; USEC_NEVER if it cannot */
    uint64_t stuck_since_usec; /* when its probe was sent SIGKILL, if that has not ended it */

    /* The node sets the rest. */
    enum status measured; /* the status before confirmation, recovery and latches */
    unsigned traits;
    bool required;       /* no verdict without it */
    bool pending;        /* the first sample is on its way */
    bool overruled;      /* the operator has capped it at a warning */
    bool is_braked;      /* it would fail, but too many other nodes are out */
    bool is_of_held_gpu; /* so it is known and dealt with, and says nothing of the node */
    bool latched;
    bool is_mending; /* a fault ends with the next few samples, if they are as good as the last */
    size_t origin;   /* which call of a check made it */
    uint64_t sampled_usec; /* when its oldest sample began */
    uint64_t recheck_usec; /* when policy wants the next; USEC_NEVER for the usual round */
    uint64_t since_wall_usec;
    struct bitset runners;
};

struct findings {
    struct finding *items;
    size_t count;
};

/* The result is valid until the next addition. All text is made safe to show. */
struct finding *findings_add(struct findings *findings, enum status status, const char *subject,
                             const char *format, ...) _printf_(4, 5);
struct finding *finding_advise(struct finding *finding, const char *format, ...) _printf_(2, 3);
void finding_reword(struct finding *finding, const char *format, ...) _printf_(2, 3);
/* "CHECK: SUBJECT: MESSAGE" */
char *finding_describe(const struct finding *finding);
void findings_done(struct findings *findings);

/* Whether it is about this GPU, or about them all. */
static inline bool finding_is_of_gpu(const struct finding *finding, const char *address) {
    return !finding->runner &&
           (*finding->gpu ? streq(finding->gpu, address) : finding->traits & TRAIT_OF_GPUS);
}

/* It failed its latest sample, which policy has yet to confirm. */
static inline bool finding_is_suspect(const struct finding *finding) {
    return finding->measured == STATUS_FAIL && finding->status != STATUS_FAIL;
}

const char *status_name(enum status status);
const char *verdict_name(enum verdict verdict);
