/* Follows /dev/kmsg, and keeps what it says of the GPUs and the host in the world's history.
 * It needs no child: a read of that device never waits, and touches no GPU. */
#pragma once

#include <systemd/sd-event.h>

#include "common/json.h"
#include "probes/facts.h"
#include "probes/gpu/kernel-lines.h"
#include "probes/host/kernel-lines.h"

struct kernel_log {
    struct kernel_history *history;
    sd_event *event;
    void (*on_news)(void *userdata);
    void *userdata;
    char *path;
    bool follows; /* a plain file is watched for new lines, as the device always is */

    int fd;
    sd_event_source *source;
    uint64_t next_sequence; /* records before it were counted by an earlier daemon */
    bool changed;           /* what is saved has changed since the last save */

    /* Below a sysroot the log may be a plain file, whose clock is that of its last record. */
    bool is_plain;
    int64_t clock_offset_usec;
    struct text partial;
    struct kernel_report report;
    struct oom_report oom_report;
    struct text *transcript; /* optional: takes every record that concerns the driver */
};

void kernel_log_init(struct kernel_log *log, struct world *world, sd_event *event, bool follows,
                     void (*on_news)(void *userdata), void *userdata);
void kernel_log_done(struct kernel_log *log);

/* Takes in what has arrived, opening the log if need be. */
void kernel_log_update(struct kernel_log *log);
/* Forgets what the log has said of one GPU, or everything if `gpu` is empty. */
void kernel_log_forget(struct kernel_log *log, const char *gpu);

/* The saved form holds only within one boot. */
json_t *kernel_log_save(const struct kernel_log *log);
void kernel_log_load(struct kernel_log *log, const json_t *saved);
