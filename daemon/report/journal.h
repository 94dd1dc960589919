/* Logs the findings and verdicts that have changed, and keeps systemd's status line current. */
#pragma once

#include "daemon/report/context.h"

void journal_update(struct reports *reports);
