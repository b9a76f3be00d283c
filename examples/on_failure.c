/* The ranks disagree on a count, and each ends its process before it can use the output.
 *
 *   tutti_run -n 2 example_on_failure
 */
#include <stdio.h>
#include <stdlib.h>
#include <tutti/tutti.h>

static void stop(void* context, tutti_status_t status, const char* message) {
  (void)context;
  fprintf(stderr, "stopping, %s: %s\n", tutti_status_name(status), message);
  _Exit(3);
}

int main(void) {
  tutti_team_options_t options = tutti_team_defaults();
  options.on_failure = stop;
  tutti_team_t* team;
  if (tutti_team_create(&options, &team) != TUTTI_OK) return 1;

  float data[2] = {1, 2};
  const int64_t count = tutti_team_rank(team) == 0 ? 1 : 2;
  tutti_allreduce(team, data, data, count, TUTTI_FLOAT32, TUTTI_SUM, TUTTI_NO_STREAM);
  printf("the sum is %g\n", data[0]);
  tutti_team_destroy(team);
  return 0;
}
