// FIFOs between all pairs of ranks, and `pairwise`, which runs any Exchange over them.
#pragma once

#include <vector>

#include "core/transport/transport.h"
#include "support/os.h"
#include "tl/shm/fifo.h"
#include "tl/shm/offer.h"
#include "tl/shm/rings.h"
#include "tl/shm/segment.h"

namespace tutti::shm {

class ShmChannel final : public HostChannel {
 public:
  // Of the team's segment, in which each rank has a part for the FIFOs that it receives from.
  static size_t part_bytes(int size) { return size * Fifo::bytes(Fifo::piece_bytes(size)); }

  // In a team that runs ahead, the ranks' parts of the rings follow.
  ShmChannel(int rank, int size, Segment segment, bool runs_ahead = false);

  Task run(const Exchange& exchange) override { return run(exchange, std::nullopt); }
  // For a step of a call that writes `output_bytes` in all.
  Task run(const Exchange& exchange, std::optional<size_t> output_bytes);
  Task run_ahead(const Exchange& exchange) { return rings_->run(exchange); }
  bool run_short(const EvenCall& call, int polls);
  bool run_uneven(const UnevenCall& call, int polls);
  Task close() override;

  int rank() const { return rank_; }
  int size() const { return size_; }
  size_t piece_bytes() const { return piece_; }
  // For an algorithm that is made of other Exchanges.
  Exchange& scratch() { return scratch_; }
  Extent spare(size_t bytes) {
    spare_.resize(std::max(bytes, spare_.size()));
    return {spare_.data(), bytes};
  }

  Offers& offers() { return offers_; }
  // Set once that rank has left a call early, so that its offers are void. Its FIFO to itself has
  // no other use for the word.
  std::atomic_ref<uint16_t> has_given_up(int rank) const { return fifo(rank, rank).freed(); }

 private:
  struct PeerFifos {
    int rank;
    Fifo to;
    Fifo from;
    Fifo common;  // its FIFO to itself, whose slots hold the pieces that it has for all alike
  };

  struct Step;
  template <class Read>
  struct OnlyStep;

  Fifo fifo(int from, int to) const;
  uint8_t put_in_common(Extent piece);
  template <class AnyStep>
  void claim_next_slots(const AnyStep& step, bool in_common) const;
  // These two give a peer to wait for and then to come again, or null once they are done.
  template <class AnyStep>
  PeerFifos* post_pieces(const AnyStep& step);
  template <class AnyStep>
  PeerFifos* take_pieces(const AnyStep& step, PeerFifos* from);
  template <class Read>
  bool run_only_step(const OnlyStep<Read>& step, int polls);
  bool run_behind_ballots(const UnevenCall& call, int polls);
  bool waits_in_vain();

  int rank_;
  int size_;
  Segment segment_;
  size_t piece_;
  std::vector<PeerFifos> peers_;  // the others, from the next rank on
  // Where `run_short` or `run_uneven` has left a call: for how many Exchanges it has posted, and
  // whose piece of the first it was waiting for.
  int posted_ = 0;
  PeerFifos* awaited_ = nullptr;
  Fifo common_;
  uint8_t next_place_ = 0;  // in it
  std::vector<const std::byte*> inputs_;
  std::vector<LengthBallot> ballots_;
  Exchange scratch_;
  std::vector<std::byte> spare_;
  Offers offers_;
  std::optional<Rings> rings_;  // in a team that runs ahead
};

Task open_channel(const TeamView& team, std::unique_ptr<Channel>& channel);
Task open_host_p2p(const Pair& pair, std::unique_ptr<HostP2p>& host_p2p);
Task pairwise(Channel& channel, const Exchange& exchange);
Task run_ahead(Channel& channel, const Exchange& exchange);
bool run_short(Channel& channel, const EvenCall& call, int polls);
bool run_uneven(Channel& channel, const UnevenCall& call, int polls);
Task reduce_by_shares(Channel& channel, const Exchange& exchange);
Task read_directly(Channel& channel, const Exchange& exchange);

}  // namespace tutti::shm
