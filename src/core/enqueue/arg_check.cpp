#include "core/enqueue/arg_check.h"

#include "core/ops/mismatch.h"

namespace tutti {

// A message is the signature, and the bytes for each rank where only the two of them know those.
Task check_args_across_ranks(TeamState& team, const CollOp& coll) {
  const Exchange& exchange = coll.call.exchange;
  const bool has_counts = !exchange.send_counts.counts &&
                          contains(kOpenEnded | set_of(TUTTI_ALLGATHERV, TUTTI_REDUCE_SCATTERV),
                                   coll.call.key.collective);
  OobMessage mine = OobMessage::of(coll.noted);
  for (int peer = 0; has_counts && peer < team.info.size; ++peer) {
    mine.body += OobMessage::of<uint64_t>(exchange.sends[peer].bytes).body;
  }
  std::vector<OobMessage> all;
  co_await team.oob.gather("a checked call", mine, all);

  for (int peer = 0; peer < team.info.size; ++peer) {
    Header expected{coll.noted};
    Header sent{all[peer].as<Signature>()};
    if (all[peer].body.size() != mine.body.size() && sent == expected) {
      fail(TUTTI_ERROR_MISMATCH, "alltoallv: ranks {} and {} differ in TUTTI_CALL_DEVICE_COUNTS",
           team.info.rank, peer);
    }
    if (has_counts && sent == expected) {
      expected.bytes = exchange.receives[peer].bytes;
      all[peer].body.erase(0, sizeof(Signature) + team.info.rank * sizeof(uint64_t));
      sent.bytes = all[peer].as<uint64_t>();
      if (coll.call.takes_less && contains(kOpenEnded, coll.call.key.collective))
        expected.bytes = std::min(expected.bytes, sent.bytes);
    }
    if (sent != expected)
      fail_by_difference(team.info.name, coll.label.number, team.info.rank, expected, peer, sent);
  }
  // Or a rank that fits all the others would begin.
  const OobMessage fits;
  co_await team.oob.agree("a checked call", fits);
}

}  // namespace tutti
