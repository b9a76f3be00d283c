/* The three ways to make a call: a shorthand, tutti_call, and a request.
 *
 *   tutti_run -n 3 example_collectives
 */
#include <stdio.h>
#include <stdlib.h>
#include <tutti/tutti.h>

enum { kRanks = 3 };

static void check(tutti_status_t status) {
  if (status == TUTTI_OK) return;
  fprintf(stderr, "%s\n", tutti_last_error());
  exit(1);
}

static void show(tutti_team_t* team, const char* what, const int32_t* numbers, int count) {
  if (tutti_team_rank(team) != 0) return;
  printf("%s:", what);
  for (int i = 0; i < count; ++i) printf(" %d", numbers[i]);
  printf("\n");
}

static void by_shorthand(tutti_team_t* team, int32_t rank) {
  int32_t seed = rank == 2 ? 42 : 0;
  check(tutti_bcast(team, &seed, &seed, 1, TUTTI_INT32, /*root=*/2, TUTTI_NO_STREAM));
  show(team, "bcast", &seed, 1);

  int32_t all[kRanks];
  all[rank] = 10 + rank;
  check(tutti_allgather(team, TUTTI_IN_PLACE, all, 1, TUTTI_INT32, TUTTI_NO_STREAM));
  show(team, "allgather", all, kRanks);
}

static void by_call(tutti_team_t* team, int32_t rank) {
  const int32_t mine[kRanks] = {rank, rank, rank};
  const int64_t counts[kRanks] = {1, 2, 3};
  int32_t all[6];
  tutti_call_t call = tutti_call_of(TUTTI_GATHERV);
  call.root = 0;
  call.input = (tutti_buffer_t){.data = (void*)mine, .count = counts[rank], .type = TUTTI_INT32};
  call.output = (tutti_buffer_t){.data = all, .counts = counts, .type = TUTTI_INT32};
  check(tutti_call(team, &call, TUTTI_NO_STREAM));
  show(team, "gatherv", all, 6);
}

static void by_request(tutti_team_t* team, int32_t rank) {
  int32_t mine;
  int32_t most;
  tutti_call_t call = tutti_call_of(TUTTI_ALLREDUCE);
  call.op = TUTTI_MAX;
  call.input = (tutti_buffer_t){.data = &mine, .count = 1, .type = TUTTI_INT32};
  call.output = (tutti_buffer_t){.data = &most, .count = 1, .type = TUTTI_INT32};

  tutti_request_t* request;
  check(tutti_prepare(team, &call, 1, &request));
  for (int32_t step = 1; step <= 2; ++step) {
    mine = step * rank;
    check(tutti_start(request, TUTTI_NO_STREAM));
    /* Other work can go here, if it leaves the two buffers alone. */
    check(tutti_wait(request));
    show(team, "allreduce", &most, 1);
  }
  tutti_request_free(request);
}

int main(void) {
  tutti_team_t* team;
  check(tutti_team_create(NULL, &team));
  if (tutti_team_size(team) != kRanks) {
    fprintf(stderr, "this example takes %d ranks\n", kRanks);
    return 1;
  }
  by_shorthand(team, tutti_team_rank(team));
  by_call(team, tutti_team_rank(team));
  by_request(team, tutti_team_rank(team));
  check(tutti_team_destroy(team));
  return 0;
}
