/* The names of the Actions runner's processes, and the titles of our annotations on its jobs. */
#pragma once

#define LISTENER_NAME "Runner.Listener"
#define WORKER_NAME "Runner.Worker"

/* Fixed, so that a fleet can count its refused jobs by it. */
#define REFUSAL_TITLE "Runner node unhealthy"
#define WARNING_TITLE "Runner node warning"
