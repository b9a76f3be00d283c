// Waits that last, as the ranks of a team meet them on any memory and on any number of hosts.
#pragma once

#include "tests/harness/job.h"
#include "tests/harness/mail.h"

namespace tutti::test {

// Issues a call, waits for it in some form, and gives how it ended.
using RunCall = std::function<tutti_status_t(const TeamPtr&, const tutti_call_t&)>;

inline tutti_status_t run_blocking(const TeamPtr& team, const tutti_call_t& call) {
  return tutti_call(team.get(), &call, kNoStream);
}

// Each rank receives from the one before it, and rank 0 never sends. The last gives up first.
inline void expect_chain_blames_its_head(Rank& rank, const TeamPtr& team, const RunCall& run,
                                         Memory& memory = host_memory()) {
  const Mail mail({{rank.rank - 1, rank.rank, 8}}, rank.rank, memory);
  tutti_call_t call = mail.calls()[0];
  call.timeout = rank.rank == rank.size - 1 ? 1.5 : 20;
  rank.meet();
  if (rank.rank > 0) EXPECT_ERROR(run(team, call), TUTTI_ERROR_TIMEOUT, "waited 1.5 s for rank 0 ");
  rank.meet();
}

// From within `as_job`. The others wait for rank 0 while the job is stopped for longer than they
// may.
inline void expect_stop_is_not_counted(Rank& rank, const TeamPtr& team, tutti_call_t call,
                                       const RunCall& run) {
  call.timeout = 1.5;
  rank.meet();
  if (rank.rank == 0) {
    sleep_ms(100);
    stop_job(1700);
    sleep_ms(100);
  }
  EXPECT_OK(run(team, call));
}

}  // namespace tutti::test
