/* The routes that only read. */
#pragma once

#include "daemon/api/request.h"

route_handler handle_status, handle_metrics, handle_healthz, handle_history, handle_preview;
