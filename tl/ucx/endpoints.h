// One channel's or pair's share of the process's worker: ordered messages of any size to and from
// each of its peers, with their headers checked and a bound on what waits to be received.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "core/transport/transport.h"
#include "support/os.h"
#include "tl/ucx/first_contact.h"
#include "tl/ucx/peers.h"
#include "tl/ucx/worker.h"

namespace tutti::ucx {

// Steps that share no peer and direction may run on different threads at once.
class Endpoints {
 public:
  // For the `peers` ranks from `first` on. Throws where UCX cannot be used.
  Endpoints(const TeamView& team, int first, int peers);
  Endpoints(Endpoints&&) = delete;
  ~Endpoints();

  // What a peer has to be introduced to.
  OobMessage card() const;
  void introduce(int peer, const OobMessage& card);

  // From now on a step also fails where any peer is seen to make this call differently.
  void begin_call(const Signature& signature);
  // As in Peers. The memory is not touched once the task has ended or is destroyed.
  Task step(Signature signature, Transfers sends, Transfers receives);
  bool has_message(int peer);
  // Gives the header of the peer's next message, and leaves the message.
  Task peek(int peer, Header& header);
  // Waits until all that was sent has reached the peers' processes, so that this one may exit.
  Task drain();

 private:
  class SharedWorker;
  class Posting;

  struct PacketHeader {
    // In this order, `number` is the frame's place, the cost of all frames taken, the rank that is
    // asked, and how many frames have arrived.
    enum class Kind : uint32_t { frame, credit, question, answer };
    Kind kind;
    int32_t from;
    uint64_t from_id;
    uint64_t to_id;
    uint64_t number;
    uint64_t call;
    Header header;
  };
  // A piece of a message that has come before its turn.
  struct Frame {
    PacketHeader packet_header;
    std::vector<std::byte> body;
  };
  // A message under way.
  struct Flow {
    bool active = false;
    Header header;
    Extent rest;
  };
  struct Link {
    uint64_t endpoints = 0;
    Endpoint* endpoint = nullptr;
    FirstContact first_contact;

    Flow out;
    std::shared_ptr<Outbox> outbox;  // from the first frame on
    uint64_t sent = 0;               // frames
    uint64_t confirmed = 0;
    bool asking = false;
    uint64_t sent_cost = 0;
    uint64_t credit = 0;

    Flow in;
    std::map<uint64_t, Frame> early;
    uint64_t taken = 0;  // frames
    uint64_t taken_cost = 0;
    uint64_t credited = 0;
  };
  struct Conflict {
    int peer;
    Header expected;
    Header sent;
  };
  struct TransferState {
    int awaited = -1;  // none, once the step has ended
    uint64_t left = 0;
    bool operator==(const TransferState&) const = default;
  };

  Link& link(int peer) { return links_[peer - first_]; }
  TransferState advance(Transfers sends, Transfers receives);
  bool has_drained(int peer);

  // These need the shared worker's mutex.
  void tell(Link& link, PacketHeader::Kind kind, uint64_t number, Bytes body = {});
  bool has_contact(Link& link);
  void push(Link& link);
  void pull(Link& link);
  bool take(Link& link, const PacketHeader& packet_header, Bytes body);
  void compare_call(const PacketHeader& packet_header);
  void arrive(const PacketHeader& packet_header, Bytes body);
  void check(int peer);

  const TeamView& team_;
  SharedWorker& shared_worker_;
  uint64_t id_ = random_word();
  int first_;
  std::vector<Link> links_;
  uint64_t window_;
  uint64_t call_ = 0;  // stays 0 for send/recv
  Signature signature_;
  std::optional<Conflict> mismatch_;
  bool out_of_memory_ = false;
};

}  // namespace tutti::ucx
