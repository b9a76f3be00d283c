// One channel's or pair's share of a worker: ordered messages of any size to and from each of its
// peers, with their headers checked and a bound on what waits to be received.
//
// A message goes in frames. Short ones are copied. Where the network reads by itself, long ones are
// lent, and the receiver pulls them into place once it has checked their headers. A lender whose
// call fails gives its buffer back to its caller, so a receiver believes what it has pulled only
// when it has a receipt, which the lender sends from within the call.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "core/transport/transport.h"
#include "support/os.h"
#include "tl/ucx/first_contact.h"
#include "tl/ucx/peers.h"
#include "tl/ucx/shared_worker.h"

namespace tutti::ucx {

// Steps that share no peer and direction may run on different threads at once.
class Endpoints final : SharedWorker::User {
 public:
  struct Members {
    int rank;
    int size;                        // of the team
    const TeamView* team = nullptr;  // unless this may outlive it
    int only = -1;                   // the peer of a pair
  };

  // Throws where UCX cannot be used. With a GPU in `options`, all data is on that, and is lent.
  Endpoints(const WorkerOptions& options, Members members);
  Endpoints(Endpoints&&) = delete;
  ~Endpoints();

  // What a peer has to be introduced to. It fits an OobMessage, and may be padded.
  static constexpr size_t kMaxCardBytes = 15'000;
  OobMessage card() const;
  void introduce(int peer, const OobMessage& card);
  // Connects.
  Lanes lanes_to(int peer);

  // From now on a step also fails where any peer is seen to make this call differently.
  void begin_call(const Signature& signature);
  // For one that has sent and taken nothing, and will begin again.
  void take_back_call();
  // As in Peers. The memory is not touched once the task has ended.
  Task step(Signature signature, Transfers sends, Transfers receives);
  // A whole call of one step, whose messages are short, in so many polls and with no task. Unless
  // it has ended, its memory is left alone until `step` gets the same, and goes on with it.
  bool try_call(const Signature& signature, Transfers sends, Transfers receives, int polls);
  bool has_begun() const { return is_paused_; }
  // Whether the step that is under way has begun to pull all of these, or has them.
  bool has_taken(Transfers receives);
  bool has_message(int peer);
  // Gives the header of the peer's next message, and leaves the message.
  Task peek(int peer, Header& header);
  // Waits until all that was sent has reached the peers' processes, so that this one may exit.
  Task drain(Oob& oob);
  // After the last call. Throws TUTTI_ERROR_MISMATCH where a peer has sent more.
  void check_all_is_taken();

 private:
  using Kind = PacketHeader::Kind;

  // One that has come before its turn, or a loan.
  struct Frame {
    PacketHeader head;
    std::vector<std::byte> body;
    Offer offer;
  };
  // A message under way.
  struct Flow {
    bool active = false;
    Header header;
    Extent rest;
    Worker::Counter pending;  // from the first frame, or pull, on
    bool needs_receipt = false;

    bool is_pending() const { return pending && pending->count > 0; }
    bool has_failed() const { return pending && pending->failure; }
    bool is_done() const { return !active && !needs_receipt && !is_pending() && !has_failed(); }
    Failure failure() const { return pending ? pending->failure : Failure(); }
  };
  struct Link {
    uint64_t id = 0;  // of the peer's Endpoints
    Endpoint* endpoint = nullptr;
    FirstContact first_contact;
    bool has_contact = false;

    uint32_t window = 0;

    Flow out;
    size_t message_bytes = 0;
    uint32_t sent = 0;  // frames
    uint32_t confirmed = 0;
    bool asking = false;
    uint32_t sent_cost = 0;
    uint32_t credit = 0;

    Flow in;
    bool is_awaited = false;  // while a call is paused
    std::map<uint32_t, Frame> early;
    uint32_t taken = 0;     // frames
    uint64_t heard_in = 0;  // the call of the latest
    uint32_t taken_cost = 0;
    uint32_t credited = 0;
    bool withdrawn = false;  // no loan of the peer's is pulled any more
  };
  struct Conflict {
    int peer;
    Header expected;
    Header sent;
    bool is_leftover = false;  // of an earlier call
  };
  struct TransferState {
    int awaited = -1;  // none, once the step has ended
    bool to_arrive = false;
    uint64_t left = 0;
    bool operator==(const TransferState&) const = default;
  };

  Link& link(int peer) { return links_[peer - first_]; }
  bool is_peer(int rank) const { return rank >= first_ && rank - first_ < std::ssize(links_); }
  uint32_t window_for(int peer) const;
  Task recall(Transfers sends, Transfers receives);
  bool has_drained(int peer);

  // These need the shared worker's lock.
  PacketHeader head_for(const Link& link, Kind kind, uint32_t number) const;
  void tell(Link& link, Kind kind, uint32_t number, const Worker::Counter& pending = nullptr);
  void note_call(const Signature& signature);
  void post(const Signature& signature, Transfers sends, Transfers receives);
  void pause(Transfers receives);
  void resume(Transfers receives);
  TransferState advance(Transfers sends, Transfers receives);
  TransferState move(Transfers sends, Transfers receives);
  bool has_contact(int peer) { return link(peer).has_contact || make_contact(peer); }
  bool make_contact(int peer);
  void push(int peer);
  void take_early(int peer);
  void give_credit(int peer);
  bool take(Link& link, const PacketHeader& head, Bytes body, Offer offer);
  void decline_offers(Link& link);
  void compare_call(const PacketHeader& head);
  bool arrive(const PacketHeader& head, Bytes body, Offer offer) noexcept override;
  uint32_t frames_from(int peer) const override;
  void check(int peer);
  void check_closely(int peer);

  Members members_;
  bool on_gpu_;
  bool runs_ahead_ = members_.team && members_.team->info.runs_ahead;
  SharedWorker& shared_;
  uint64_t id_ = random_word();
  int first_;
  std::vector<Link> links_;
  uint64_t call_ = 0;  // stays 0 for send/recv
  Signature signature_;
  bool is_paused_ = false;  // by `try_call`
  size_t early_frames_ = 0;
  std::optional<Conflict> mismatch_;
  bool out_of_memory_ = false;
};

}  // namespace tutti::ucx
