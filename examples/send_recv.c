/* A lone send and receive, and then an exchange round a ring.
 *
 *   tutti_run -n 4 example_send_recv
 */
#include <stdio.h>
#include <stdlib.h>
#include <tutti/tutti.h>

static void check(tutti_status_t status) {
  if (status == TUTTI_OK) return;
  fprintf(stderr, "%s\n", tutti_last_error());
  exit(1);
}

static void one_message(tutti_team_t* team, int32_t rank) {
  int32_t number = rank == 1 ? 42 : 0;
  if (rank == 1) {
    check(tutti_send(team, &number, 1, TUTTI_INT32, /*peer=*/0, /*tag=*/7, TUTTI_NO_STREAM));
  } else if (rank == 0) {
    check(tutti_recv(team, &number, 1, TUTTI_INT32, /*peer=*/1, /*tag=*/7, TUTTI_NO_STREAM));
    printf("rank 1 sent %d\n", number);
  }
}

/* Every rank sends first. As separate blocking calls, the sends could all wait for ever. */
static void ring(tutti_team_t* team, int32_t rank, int32_t size) {
  int32_t edge = 100 + rank;
  int32_t halo = 0;
  tutti_call_t calls[2] = {tutti_call_of(TUTTI_SEND), tutti_call_of(TUTTI_RECV)};
  calls[0].peer = (rank + 1) % size;
  calls[0].input = (tutti_buffer_t){.data = &edge, .count = 1, .type = TUTTI_INT32};
  calls[1].peer = (rank + size - 1) % size;
  calls[1].output = (tutti_buffer_t){.data = &halo, .count = 1, .type = TUTTI_INT32};

  tutti_request_t* request;
  check(tutti_prepare(team, calls, 2, &request));
  check(tutti_start(request, TUTTI_NO_STREAM));
  check(tutti_wait(request));
  tutti_request_free(request);
  if (rank == 0) printf("rank %d sent %d\n", calls[1].peer, halo);
}

int main(void) {
  tutti_team_t* team;
  check(tutti_team_create(NULL, &team));
  one_message(team, tutti_team_rank(team));
  ring(team, tutti_team_rank(team), tutti_team_size(team));
  check(tutti_team_destroy(team));
  return 0;
}
