#pragma once

#include "daemon/daemon.h"

/* Logs the findings and verdicts that have changed, and keeps systemd's status line current. */
void changes_announce(struct daemon *daemon);
