/* Carries out the requests that an operator writes on the Kubernetes Node, with the handlers of the
 * socket's routes. As the commands do, it then follows a hold until its jobs have ended, and a
 * repair to its end. Meanwhile it takes further requests, so that a hold can stop a repair.
 *
 * mailbox.h has the annotations, and says why each request is carried out once. */
#pragma once

#include "daemon/api/api.h"

struct node_requests;

struct node_requests *node_requests_new(struct api *api);
void node_requests_free(struct node_requests *requests);

/* Must come before recovery_update() in a pass, or a repair would seem to have lost its command. */
void node_requests_update(struct node_requests *requests);
/* Has the Node watched anew, because the settings have changed. */
void node_requests_reset(struct node_requests *requests);
void node_requests_add_problems(const struct node_requests *requests, json_t *problems);

void node_requests_save(const struct node_requests *requests, json_t *state);
void node_requests_load(struct node_requests *requests, const json_t *state);
