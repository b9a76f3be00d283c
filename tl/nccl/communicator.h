// One NCCL communicator, whose start and end hold up nobody.
//
// It is a blocking one unless NCCL_COMM_BLOCKING says otherwise, because a non-blocking one starts
// a thread for every call. So whatever may block in NCCL runs on a thread of its own, which is left
// behind if NCCL never returns.
#pragma once

#include <functional>
#include <memory>

#include "core/transport/transport.h"
#include "tl/nccl/library.h"

namespace tutti::nccl {

// NCCL passes garbage on once it is aborted, so that comes this long after the team's failure.
inline constexpr std::chrono::milliseconds kHeadStart{250};

// What NCCL's calls take.
struct Handle {
  const Library& library;
  Comm comm;
  int rank;
  int size;

  // As the library's. For a communicator that does not block, it first waits for the outcome.
  void check(Result result, std::string_view action) const;

  // NCCL launches the calls that `add` makes as one.
  template <class Add>
  void group(Add add) const {
    check(library.group_start(), "start a group");
    try {
      add();
    } catch (...) {
      library.group_end();
      throw;
    }
    check(library.group_end(), "launch a call");
  }
};

// NCCL connects at first use, and waits for the peers as it does. So set-up makes the first calls,
// with `bytes` of device memory.
struct WarmUp {
  size_t bytes;
  void (*queue)(const Handle&, Extent scratch, tutti_stream_t);
};

class Communicator {
 public:
  Communicator(const TeamView& team, int rank, int size, int max_blocks);
  Communicator(Communicator&&) = delete;
  ~Communicator();

  // Collective over the ranks that `gather` reaches. Throws SetUpFailed on all or on none.
  Task open(const Gather& gather, WarmUp warm_up, bool may_put_off);

  // Runs `calls(handle)`. Throws once the team has failed.
  template <class Calls>
  void use(bool captured, const Calls& calls) {
    use_by_reference(captured, std::cref(calls));
  }
  // Whether NCCL launches from a thread of its own.
  bool is_non_blocking() const;

  // For the proxy thread. Fails the team on an error that NCCL has met by itself. Once the team
  // has failed, ends NCCL's kernels.
  void watch();

  // Begins its end, which may need the peers'. Only the destructor waits for that.
  void close();

 private:
  struct State;
  Task await_quiet(const Gather& gather, bool may_put_off, bool& is_first);
  void use_by_reference(bool captured, const std::function<void(const Handle&)>& calls);

  const TeamView& team_;
  int rank_;
  int size_;
  int max_blocks_;
  std::shared_ptr<State> state_;
};

}  // namespace tutti::nccl
