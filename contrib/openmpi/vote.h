/* When a communicator gets its teams. Most make too few calls to repay one, so their first short
 * ones on the host go to Open MPI. A team is made only in a call in which Open MPI too would have
 * every rank wait, so never in a short rooted one. */
#pragma once

#include "call.h"

#define NONBLOCKING_SUFFIX ", non-blocking" /* in that team's name */

/* Ahead of a blocking call that Tutti may run, as `op` on `type`: makes the teams that are due.
 * Without one, it cuts a scatter's receive to the root's send. Gives MPI's error code. */
int settle_teams(call_t* call, tutti_op_t op, tutti_type_t type);

/* For such a non-blocking call that finds no team: whether to make it now. Otherwise the call goes
 * to Open MPI, and a later blocking one makes the team. */
bool may_wait_for_team(const call_t* call);

/* For such a persistent call, whose ranks take no vote: how many of its starts go to Open MPI
 * before one makes its team, or -1 for all. */
int starts_before_team(const call_t* call);
