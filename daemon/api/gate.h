/* Whether a runner may start. */
#pragma once

#include "daemon/api/request.h"

route_handler handle_wait;
