/* Four ranks that are threads of one process. It needs no launcher.
 *
 *   example_threads
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <tutti/tutti.h>

enum { kRanks = 4 };

static void check(tutti_status_t status) {
  if (status == TUTTI_OK) return;
  fprintf(stderr, "%s\n", tutti_last_error());
  exit(1);
}

static void* run_rank(void* options) {
  tutti_team_t* team;
  check(tutti_team_create(options, &team));
  const int32_t rank = tutti_team_rank(team);
  int32_t sum;
  check(tutti_allreduce(team, &rank, &sum, 1, TUTTI_INT32, TUTTI_SUM, TUTTI_NO_STREAM));
  if (rank == 0) printf("the ranks add up to %d\n", sum);
  check(tutti_team_destroy(team));
  return NULL;
}

int main(void) {
  tutti_id_t id;
  check(tutti_id_create(&id));
  tutti_team_options_t options[kRanks];
  pthread_t threads[kRanks];
  for (int32_t rank = 0; rank < kRanks; ++rank) {
    options[rank] = tutti_team_defaults();
    options[rank].id = &id;
    options[rank].rank = rank;
    options[rank].size = kRanks;
    if (pthread_create(&threads[rank], NULL, run_rank, &options[rank]) != 0) exit(1);
  }
  for (int32_t rank = 0; rank < kRanks; ++rank) pthread_join(threads[rank], NULL);
  return 0;
}
