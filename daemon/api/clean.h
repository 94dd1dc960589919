/* `runner-health clean`: what is cleared away only on request. */
#pragma once

#include "daemon/api/request.h"

route_handler handle_clean;
