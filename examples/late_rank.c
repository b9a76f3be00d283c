/* Rank 1 never makes the call, and rank 0's error names it.
 *
 *   tutti_run -n 2 example_late_rank
 */
#include <stdio.h>
#include <stdlib.h>
#include <tutti/tutti.h>
#include <unistd.h>

static void check(tutti_status_t status) {
  if (status == TUTTI_OK) return;
  fprintf(stderr, "%s\n", tutti_last_error());
  exit(1);
}

int main(void) {
  tutti_team_t* team;
  check(tutti_team_create(NULL, &team));
  check(tutti_barrier(team, TUTTI_NO_STREAM));

  if (tutti_team_rank(team) == 1) {
    while (tutti_team_status(team) == TUTTI_OK) usleep(10000);
  } else {
    tutti_call_t call = tutti_call_of(TUTTI_BARRIER);
    call.timeout = 1;
    const tutti_status_t status = tutti_call(team, &call, TUTTI_NO_STREAM);
    if (status != TUTTI_OK) printf("%s: %s\n", tutti_status_name(status), tutti_last_error());
  }
  tutti_team_destroy(team); /* frees the team, and returns its error */
  return 0;
}
