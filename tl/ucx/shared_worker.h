// A worker that all teams of the process share: it hands each packet to the user that it is for,
// and has a thread that polls while no call does.
#pragma once

#include <unistd.h>

#include <mutex>
#include <unordered_map>

#include "core/progress/progress_thread.h"
#include "support/lock.h"
#include "tl/ucx/packet.h"
#include "tl/ucx/worker.h"

namespace tutti::ucx {

// It is never freed: a peer may still have a question for it.
class SharedWorker {
 public:
  // Both are called under the lock, on any thread.
  class User {
   public:
    // True if it keeps the offer.
    virtual bool arrive(const PacketHeader& head, Bytes body, Offer offer) noexcept = 0;
    virtual uint32_t frames_from(int peer) const = 0;

   protected:
    ~User() = default;
  };

  // For each interface and choice of NICs, there is one for host memory and one for a GPU's.
  // Throws where UCX cannot be used.
  static SharedWorker& of(const WorkerOptions& options);

  // True if anything happened.
  bool progress() {
    attended_ = true;
    return worker->progress();
  }

  Lock lock;  // for the worker, and for the state of all its users
  std::unordered_map<uint64_t, User*> users;
  Worker* worker = nullptr;

 private:
  explicit SharedWorker(const char* thread_name);
  void open(const WorkerOptions& options);
  Urgency poll();
  bool on_short_frame(Bytes packet);
  static bool on_packet(void* context, const Worker::Arrival& arrival);

  std::mutex opening_;
  pid_t process_ = getpid();
  bool attended_ = false;
  std::mutex serving_;  // for `exiting_`; its thread takes no signal
  bool exiting_ = false;
  // Not one of the core's: either may be the thread that gets here, and a duty cannot add another.
  ProgressThread thread_;
};

}  // namespace tutti::ucx
