/* `runner-health test`: placing its order, and following it. */
#pragma once

#include "daemon/api/request.h"

route_handler handle_test;
