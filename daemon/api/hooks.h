/* The routes that the two hooks call. */
#pragma once

#include "daemon/api/request.h"

route_handler handle_job_started, handle_job_completed, handle_env;
