/* For a daemon that cannot start, and follows one that published nothing: tells the hooks from the
 * saved state who was out for a hold or a latch. */
#pragma once

void salvage_obstacles(const char *state_folder, const char *socket_path);
