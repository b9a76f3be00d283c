// Runs rooted calls ahead: a rank writes what it sends into rings and goes on. It has a ring for
// each peer, and one for its bcasts, which all read.
//
// Only ranks with data for each other meet, so each piece has its call's number. One that is left
// over shows that two ranks' calls differed.
#pragma once

#include <vector>

#include "core/ops/uneven_call.h"
#include "support/task.h"
#include "tl/shm/ring.h"

namespace tutti::shm {

class Rings {
 public:
  // Of each rank's part of the shared memory, which begins as zeros or is cleared.
  static size_t part_bytes(int size);
  Rings(int rank, int size, std::byte* parts);
  void clear() const;  // this rank's part

  // As an Algorithm's `run_ahead`.
  Task run(const Exchange& exchange);
  // As its `run_short` and `run_uneven`. They do all or nothing, and leave to `run` whatever is
  // unusual, such as a full ring or another header.
  bool run_short(const EvenCall& call, int polls) {
    has_run_ = true;
    return sends_in(call) ? send_short(call) : receive_short(call, polls);
  }
  bool run_uneven(const UnevenCall& call, int polls) {
    has_run_ = true;
    return sends_in(call) ? send_uneven(call) : receive_uneven(call, polls);
  }

  // For any other call on the channel: as it begins, at each poll in vain, and as it ends. The last
  // two throw TUTTI_ERROR_MISMATCH where a piece is left over.
  void count_call() { number_ += kNumberStep; }
  void poll(const Signature* call = nullptr) {
    if (++polls_ % kPollsBetweenLooks == 0) look_for_leftovers(call);
  }
  void end_call() {
    if (std::exchange(has_run_, false)) look_for_leftovers(nullptr);
  }
  // After the last call.
  void check_all_is_taken() const;

 private:
  static constexpr uint32_t kNumberStep = 2;  // so that none is 0
  static constexpr uint32_t kPollsBetweenLooks = 256;

  struct Inlet {
    int peer;
    Ring ring;
    int64_t* taken;  // for its writer
  };
  struct Outlet {
    struct Reader {
      int peer;
      int64_t* taken;
    };
    int peer;  // whose extent it gets
    Ring ring;
    std::vector<Reader> readers;
    // By all of them, as last seen. It begins below 0, so that a ring that comes into real use
    // waits for room once, and gets its pages then.
    int64_t taken = ring.taken_for_first(4 * kKiB);
  };

  bool sends_in(const ShortCall& call) const {
    return contains(kOutOfRoot, call.key.collective) == (call.signature.root == rank_);
  }
  std::span<Outlet> outlets_for(const Signature& call, bool continues);
  std::span<Inlet> inlets_for(const Signature& call, bool continues);
  bool send_short(const EvenCall& call);
  bool receive_short(const EvenCall& call, int polls);
  bool send_uneven(const UnevenCall& call);
  bool receive_uneven(const UnevenCall& call, int polls);
  static void take_length(Inlet& inlet, Extent to);
  Task wait_for_room(Outlet& outlet, size_t bytes, const Signature& call);
  [[noreturn]] void refuse_piece(const Inlet& inlet, const Header& expected);
  void look_for_leftovers(const Signature* call) const;

  int rank_;
  int size_;
  // To and from each other rank in order, and then the same for bcasts.
  std::vector<Outlet> outlets_;
  std::vector<Inlet> inlets_;
  std::vector<const std::byte*> inputs_;
  uint32_t number_ = 1;  // of the current call
  uint32_t polls_ = 0;
  bool has_run_ = false;  // since the last other call
};

}  // namespace tutti::shm
