/* Where a runner lives: in a folder on the host, in a container, or in a pod.
 *
 * Each home is one row in home.c, which says what is true of its runners, what starts them, and how
 * their settings differ. Other code asks the questions below and never which home a runner has, so
 * that a new home needs only a new row. */
#pragma once

#include <stdbool.h>

/* The id of a runner that is known by its container's name starts with this. */
#define CONTAINER_PREFIX "container:"

struct home;
struct runner;

/* What starts a runner's next listener. That decides how the runner is withdrawn and restored, and
 * whether it can be restarted. Those operations block, so they are in daemon/service/starter.c. */
enum starter {
    STARTER_LOOP,      /* whatever waits at our gate: a run.sh loop, or a pod */
    STARTER_UNIT,      /* systemd */
    STARTER_CONTAINER, /* the command of the runner's container */
};

/* Gives the runner its id, and the home that the id's form implies. */
void runner_set_id(struct runner *runner, const char *id);
/* Records whether the processes of a runner with a folder on the host run in a container. The home
 * of any other runner stays as it is. */
void runner_note_container(struct runner *runner, bool is_in_container);
/* Switches on or off what the runner's home calls for, whatever the config says. `is_seen_inside`
 * tells whether a probe has looked into the runner's container while that is up. */
void runner_adapt_settings(struct runner *runner, bool is_seen_inside);

enum starter runner_starter(const struct runner *runner);
/* Whether the host has the runner's folder at the same path. Only then do its paths and its user
 * mean anything to us, and only then can it have a unit. */
bool runner_has_host_folder(const struct runner *runner);
/* Whether the runner has a /dev, a /tmp and libraries of its own, which its jobs may have written.
 */
bool runner_has_own_view(const struct runner *runner);
/* Whether the runner is in a container that Kubernetes does not manage. */
bool runner_is_in_container(const struct runner *runner);
/* Whether the runner's id is its container's name, so that only a listener can show its folder. */
bool runner_is_known_by_container(const struct runner *runner);
/* Whether the runner comes and goes with each job. */
bool runner_is_short_lived(const struct runner *runner);
/* Whether what the runner's jobs leave behind is ours to clear away, once it is enrolled. */
bool runner_may_be_swept(const struct runner *runner);
/* What the metrics call a runner that has no section. */
const char *runner_category(const struct runner *runner);
