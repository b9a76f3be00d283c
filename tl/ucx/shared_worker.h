// A worker that all teams of the process share: it hands each packet to the user that it is for,
// and has a thread that polls while no call does.
#pragma once

#include <unistd.h>

#include <mutex>
#include <unordered_map>

#include "core/progress/progress_thread.h"
#include "support/lock.h"
#include "tl/ucx/worker.h"

namespace tutti::ucx {

// Numbers count modulo 2^32.
struct PacketHeader {
  enum class Kind : uint16_t {
    frame,       // a piece of a message; `number` is its place among the link's frames
    credit,      // the frames taken so far have cost `number`
    receipt,     // the loans below `number` were pulled while their call went on
    withdrawal,  // the sender's team has failed, and wants its loans back
    question,    // how many frames has rank `number` got? The body is the asker's id
    answer,      // `number`, unless it is `last`: then the user is gone, and needs no more
  };
  Kind kind;
  uint16_t last = 0;  // of its message
  int32_t from;
  uint64_t to_id;
  uint32_t number;
  uint32_t call = 0;
  Header header{};
};
static_assert(sizeof(PacketHeader) <= Worker::kMaxHeadBytes);

template <class T>
Bytes bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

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
