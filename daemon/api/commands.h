/* The routes by which an operator changes something. Each answers once the change is saved. */
#pragma once

#include "daemon/api/request.h"

route_handler handle_hold, handle_release, handle_restart, handle_clear, handle_ignore,
    handle_reload, handle_retire;
