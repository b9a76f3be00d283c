/* Splits the launcher's ranks into the even and the odd ones.
 *
 *   tutti_run -n 5 example_split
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
  tutti_team_t* world;
  check(tutti_team_create(NULL, &world));
  const int32_t rank = tutti_team_rank(world);

  tutti_team_options_t options = tutti_team_defaults();
  options.name = rank % 2 == 0 ? "even" : "odd";
  options.timeout = 120;
  tutti_team_t* half;
  check(tutti_team_split(world, /*color=*/rank % 2, /*key=*/rank, &options, &half));

  int32_t sum;
  check(tutti_allreduce(half, &rank, &sum, 1, TUTTI_INT32, TUTTI_SUM, TUTTI_NO_STREAM));
  if (rank == 0) printf("the %d even ranks add up to %d\n", tutti_team_size(half), sum);
  check(tutti_team_destroy(half));
  check(tutti_team_destroy(world));
  return 0;
}
