/* Notices at once when a listener or a worker exits, even while its parent is paused. */
#pragma once

#include "daemon/daemon.h"

void watches_update(struct daemon *daemon);
void watches_done(struct daemon *daemon);
