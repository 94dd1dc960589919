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

enum news {
    NEWS_NONE,
    NEWS_FACTS,
    NEWS_SHAPE, /* the world must be updated */
};

enum occasion {
    FOR_ROUND,  /* nobody waits for the quick probes, so the slow ones may share their child */
    FOR_SURVEY, /* `check`: likewise, but the runners are found while the GPUs are read */
    FOR_REQUEST,
    FOR_HOOK, /* the spare children are used */
};
/* on_samples is called when there is news. *ret must be freed even on failure. */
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
/* The same, for one that takes nothing over from the last. */
bool sample_renew(const struct sample *sample, uint64_t since_usec);
/* Counts the changes of its facts. */
uint64_t sample_version(const struct sample *sample);

/* What has come in since the last call. */
enum news sampler_take_news(struct sampler *sampler);
enum news sampler_peek_news(const struct sampler *sampler);

/* Starts what has been asked for. Returns whether that was anything, so that news will follow. */
bool sampler_run(struct sampler *sampler, enum occasion occasion);
/* Has children forked ahead for the next hook. Call it only while the world is up to date. */
void sampler_keep_spares(struct sampler *sampler);
/* For a change that probes would see, and that no sample's inputs show. */
void sampler_drop_spares(struct sampler *sampler);
bool sampler_has_spares(const struct sampler *sampler);
bool sampler_is_idle(const struct sampler *sampler);

/* Children that outlive SIGKILL, so that the next daemon does not start more behind them. */
json_t *sampler_save_stuck(const struct sampler *sampler);
void sampler_load_stuck(struct sampler *sampler, json_t *stuck);
