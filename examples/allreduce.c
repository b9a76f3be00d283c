/* The tutorial's first program: an allreduce on host memory.
 *
 *   tutti_run -n 2 example_allreduce
 */
#include <stdio.h>
#include <stdlib.h>
#include <tutti/tutti.h>

static void check(tutti_status_t status) {
  if (status == TUTTI_OK) return;
  fprintf(stderr, "%s\n", tutti_last_error());
  exit(1);
}

int main(void) {
  tutti_team_t* team;
  check(tutti_team_create(NULL, &team));
  const int32_t rank = tutti_team_rank(team);

  const int32_t mine[2] = {rank + 1, 10 * (rank + 1)};
  int32_t sum[2];
  check(tutti_allreduce(team, mine, sum, 2, TUTTI_INT32, TUTTI_SUM, TUTTI_NO_STREAM));

  if (rank == 0) printf("%d ranks: %d %d\n", tutti_team_size(team), sum[0], sum[1]);
  check(tutti_team_destroy(team));
  return 0;
}
