/* Keeps each remote orchestrator up to date, from children. No verdict or hook waits for them. */
#pragma once

#include "daemon/daemon.h"

void liaisons_load(struct daemon *daemon, const json_t *saved);
json_t *liaisons_save(const struct daemon *daemon);
/* After the state has been handed to the store. */
void liaisons_update(struct daemon *daemon);
/* The settings have changed, so all is tried afresh. */
void liaisons_reset(struct daemon *daemon);
/* Whether all has been said, or there is no use in waiting for that. */
bool liaisons_are_idle(const struct daemon *daemon);
/* By name, for those in use: why it fails, or null. */
json_t *liaisons_report(const struct daemon *daemon);
void liaisons_add_problems(const struct daemon *daemon, json_t *problems);
void liaisons_done(struct daemon *daemon);
