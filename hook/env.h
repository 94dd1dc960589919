/* `runner-health env` for a runner pod, which has only this program. */
#pragma once

/* `needs` may be NULL. Returns an exit status. */
int env_command(const char *socket_path, const char *needs);
