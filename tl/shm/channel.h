// FIFOs between all pairs of ranks, and `pairwise`, which runs any Exchange over them.
#pragma once

#include <vector>

#include "core/transport/transport.h"
#include "support/os.h"
#include "tl/shm/fifo.h"
#include "tl/shm/offer.h"
#include "tl/shm/rings.h"

namespace tutti::shm {

class ShmChannel final : public HostChannel {
 public:
  // Of the team's segment, in which each rank has a part for the FIFOs that it receives from.
  static size_t part_bytes(int size) { return size * Fifo::bytes(Fifo::piece_bytes(size)); }

  // In a team that runs ahead, the ranks' parts of the rings follow.
  ShmChannel(int rank, int size, Mapping segment, bool runs_ahead = false);

  Task run(const Exchange& exchange) override { return run(exchange, std::nullopt); }
  // For a step of a call that writes `output_bytes` in all.
  Task run(const Exchange& exchange, std::optional<size_t> output_bytes);
  Task run_ahead(const Exchange& exchange) { return rings_->run(exchange); }
  Task close() override;

  int rank() const { return rank_; }
  int size() const { return size_; }
  size_t piece_bytes() const { return piece_; }
  // For an algorithm that is made of other Exchanges.
  Exchange& scratch() { return scratch_; }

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

  // Moves the piece from `at` on of every extent.
  struct Step {
    const Exchange& exchange;
    Signature signature;
    size_t at = 0;
    size_t most = 0;
    size_t longest = 0;
    bool has_one_send = true;
    bool bypasses_caches = false;

    bool involves(Extent whole) const {
      return at < whole.bytes || (at == 0 && !exchange.continues);
    }
    void deliver(Extent to, const std::byte* from) const {
      bypasses_caches ? copy_past_caches(to, from) : copy(to, from);
    }
  };

  Fifo fifo(int from, int to) const;
  Step first_step(const Exchange& exchange, std::optional<size_t> output_bytes) const;
  uint8_t put_in_common(Extent piece);
  void claim_next_slots(const Exchange& exchange, bool in_common) const;
  // These two give a peer to wait for and then to come again, or null once they are done.
  PeerFifos* post_pieces(const Step& step);
  PeerFifos* take_pieces(const Step& step, PeerFifos* from);
  bool waits_in_vain();

  int rank_;
  int size_;
  Mapping segment_;
  size_t piece_;
  std::vector<PeerFifos> peers_;  // the others, from the next rank on
  Fifo common_;
  uint8_t next_place_ = 0;  // in it
  std::vector<const std::byte*> inputs_;
  Exchange scratch_;
  Offers offers_;
  std::optional<Rings> rings_;  // in a team that runs ahead
};

Task open_channel(const TeamView& team, std::unique_ptr<Channel>& channel);
Task open_host_p2p(const Pair& pair, std::unique_ptr<HostP2p>& host_p2p);
Task pairwise(Channel& channel, const Exchange& exchange);
Task run_ahead(Channel& channel, const Exchange& exchange);
Task split_allreduce(Channel& channel, const Exchange& exchange);
Task read_directly(Channel& channel, const Exchange& exchange);

}  // namespace tutti::shm
