/* The node: the machine's world, findings and verdicts. `runner-health check` and the daemon both
 * run this code, so they cannot disagree.
 *
 * Callbacks only store a result and ask for a pass, which does everything else: see pass.h. */
#pragma once

#include <systemd/sd-event.h>

#include "checks/table.h"
#include "model/world.h"

#define POD_NAME_PREFIX "pod-"

struct node_options {
    const char *sysroot;
    const char *state_dir;      /* NULL if it has none */
    const char *recording_path; /* for `capture`: where the probes record */
    struct text *kernel_transcript;
    char *const *directories; /* if any, these are the only runners */
    size_t n_directories;
    uint64_t only_checks;    /* a mask of enum check_id; 0 for all */
    char *const *only_sites; /* if any, the only site checks, by name */
    size_t n_only_sites;
    bool periodic;
    uint64_t (*more_probes)(const struct subject *subject); /* optional: beyond the checks' own */
    void (*on_pass)(void *userdata);
    /* Lets a GPU test wait until its start is saved durably. Start with *mark at 0, and call again
     * with the same mark until this returns true. */
    bool (*is_saved)(void *userdata, uint64_t *mark);
    void *userdata;
};

/* What a repair needs of the node. */
enum recovery_needs {
    RECOVERY_NEEDS_NOTHING,
    RECOVERY_NEEDS_RUNNERS_OUT,
    RECOVERY_NEEDS_GPUS_LEFT_ALONE,
};

struct node;

struct world *node_world(struct node *node);
const struct findings *node_findings(const struct node *node);
const struct config *node_config(const struct node *node);
sd_event *node_event(const struct node *node);
/* When the current pass began. */
struct moment node_now(const struct node *node);
/* True once everything has been measured once, or that has taken too long. */
bool node_is_ready(const struct node *node);
/* False from when a GPU, runner or place may have come or gone until a pass has taken that in. */
bool node_is_settled(const struct node *node);
/* Changes whenever a pass has updated the world's GPUs, runners and places. */
uint64_t node_shape_version(const struct node *node);
/* What the check was judging when it made this finding, which must be of the current pass. */
const struct subject *node_finding_subject(const struct node *node, const struct finding *finding);
/* True once the node is held and its runners have ended their jobs. */
bool node_is_drained(const struct node *node);
/* True while no GPU is read, because the node is drained or a repair is at work. */
bool node_is_paused(const struct node *node);
/* True from when runners are taken out for a repair until its effect has settled. */
bool node_is_recovering(const struct node *node);
void node_set_recovery_needs(struct node *node, enum recovery_needs needs);
/* Forgets what the kernel has logged of the GPUs, since they are about to be reset. */
void node_expect_reset(struct node *node);
/* Lets clean probes end the latches that a reboot would end. */
void node_note_reboot(struct node *node);
/* Lets clean probes end the latches that this GPU's reset can cure. */
void node_note_reset(struct node *node, const char *gpu);
/* Makes gpu.kernel fail for the whole node, until `clear` or a reboot. */
void node_note_failed_reset(struct node *node, const char *detail);
/* Ignores a check until that time, on one GPU or, if `gpu` is empty, everywhere. A time of 0 ends
 * the ignoring. */
void node_ignore(struct node *node, const char *check, const char *gpu, const char *reason,
                 uint64_t until_wall_usec);
/* Puts the config in force into observe mode. */
void node_observe_until_reload(struct node *node);

/* Asks for a pass, soon. */
void node_wake(struct node *node);
/* Asks for a pass that first updates which GPUs, runners and places there are. */
void node_reshape(struct node *node);
/* Asks for a pass at a time. Only the current pass remembers this, so each must ask again. */
void node_wake_at(struct node *node, uint64_t usec);

/* Whether the time has come. If not, asks for a pass at that time. */
bool node_has_reached(struct node *node, uint64_t usec);

/* Whether the runner is meant to work, but has lacked a listener for longer than a restart takes.
 */
bool runner_is_down(struct node *node, const struct runner *runner);

/* Whether the check is neither off nor left out by --only. */
bool check_is_selected(const struct node *node, enum check_id id, const struct settings *settings);
/* Why the check does not apply to this subject now, or NULL if it does. */
const char *check_exemption(const struct node *node, enum check_id id,
                            const struct subject *subject);

/* A runner's standing or, if `runner` is NULL, the whole node's. node_placement() is alike. */
const struct standing *node_standing(const struct node *node, const struct runner *runner);
const struct placement *node_placement(const struct node *node, const struct runner *runner);
