/* Runs probes in children, and keeps their latest samples.
 *
 * Probes that are due together and run as the same user share one child, because a fork costs
 * more than they do. When a child stalls, the probes behind the slow one move to a new child.
 * No probe runs twice at once for one subject, so children never pile up behind a stuck GPU. */
#pragma once

#include <systemd/sd-event.h>

#include "common/json.h"
#include "probes/probe.h"

struct sampler;

enum occasion {
    FOR_ROUND,   /* nobody waits, so quick and slow probes share a child */
    FOR_SURVEY,  /* for `check`: only the GPUs' slow probes get their own child */
    FOR_REQUEST, /* a hook may wait, so slow probes get children of their own */
};

/* on_samples is called when a probe has answered or failed. *ret must be freed even on failure. */
int sampler_new(sd_event *event, const char *sysroot, const char *recording_path,
                void (*on_samples)(void *userdata), void *userdata, struct sampler **ret);
void sampler_free(struct sampler *sampler);

/* Between begin and end, name every sample that should exist; the others are dropped. A sample is
 * taken again when `inputs`, a digest of what its probe depends on, has changed. */
void sampler_begin_update(struct sampler *sampler);
struct sample *sampler_keep(struct sampler *sampler, enum probe_id probe,
                            const struct subject *subject, uint64_t inputs);
void sampler_end_update(struct sampler *sampler);

/* Asks for a sample that starts at or after `since_usec`, which must not lie ahead, and returns
 * whether it is there. A probe that is known to hang is not waited for. */
bool sample_refresh(const struct sample *sample, uint64_t since_usec);
/* Like sample_refresh(), for an engine's ping that must be made on a new connection. */
bool sample_renew(const struct sample *sample, uint64_t since_usec);
/* A number that rises whenever the sample's facts change. */
uint64_t sample_version(const struct sample *sample);

/* Whether the results since the last call mean that the world must be updated. */
bool sampler_take_reshape(struct sampler *sampler);

/* Starts the probes that have been asked for. If there were any, returns true, and on_samples
 * follows. */
bool sampler_run(struct sampler *sampler, enum occasion occasion);

/* The state lists the children that outlive SIGKILL, so that the next daemon starts no more behind
 * them. */
json_t *sampler_save_stuck(const struct sampler *sampler);
void sampler_load_stuck(struct sampler *sampler, json_t *stuck);
