#include "tl/ucx/shared_worker.h"

#include <cstring>
#include <map>
#include <tuple>

namespace tutti::ucx {

// One for a GPU may wait for that as it opens, so that holds up no other.
SharedWorker& SharedWorker::of(const WorkerOptions& options) {
  using Key = std::tuple<std::string, std::vector<std::string>, bool>;
  static auto* const workers = new Guarded<std::map<Key, SharedWorker*>>;
  SharedWorker* shared = nullptr;
  {
    const auto all = workers->lock();
    // A child has no use for workers that its parent could not open.
    std::erase_if(
        *all, [](auto& each) { return each.second->process_ != getpid() && !each.second->worker; });
    if (!all->empty() && all->begin()->second->process_ != getpid()) {
      fail(TUTTI_ERROR_SYSTEM, "UCX does not survive a fork; fork before its first use, or exec");
    }
    const Key key{options.interface, options.nics, options.gpu != nullptr};
    if (!all->contains(key))
      all->emplace(key, new SharedWorker(options.gpu ? "tutti-ucx-gpu" : "tutti-ucx"));
    shared = all->at(key);
  }
  const std::scoped_lock opening(shared->opening_);
  if (!shared->worker) shared->open(options);
  return *shared;
}

SharedWorker::SharedWorker(const char* thread_name) : thread_(thread_name) {
  thread_.add(this, [this] { return poll(); });
  // The thread has to be out of UCX before that library's destructors run. A signal's handler may
  // call exit on a thread that holds `lock`, so this does not take that.
  const auto stop = [](int /*status*/, void* shared) {
    SharedWorker& self = *static_cast<SharedWorker*>(shared);
    if (self.process_ != getpid()) return;
    const std::scoped_lock serving(self.serving_);
    self.exiting_ = true;
  };
  on_exit(stop, this);
}

// If it fails, a later team may try again.
void SharedWorker::open(const WorkerOptions& options) {
  thread_.start();
  Worker* const opened = open_worker(options, on_packet, this);
  const std::scoped_lock held(lock);
  worker = opened;
  thread_.wake(Urgency::watch);
}

// Peers connect, drain and withdraw while this process is in no call.
Urgency SharedWorker::poll() {
  const std::scoped_lock serving(serving_);
  const std::unique_lock held(lock, std::try_to_lock);
  if (!held || exiting_ || std::exchange(attended_, false)) return Urgency::watch;
  if (!worker) return Urgency::nothing;
  return worker->progress() ? Urgency::poll : Urgency::watch;
}

inline bool SharedWorker::on_short_frame(Bytes packet) {
  ShortHeader head;
  if (packet.size() < sizeof head) return false;
  std::memcpy(&head, packet.data(), sizeof head);
  const Bytes body = packet.subspan(sizeof head);
  const auto found = users.find(uint64_t{head.to_id});
  if (found == users.end()) return false;
  User& user = *found->second;
  return user.arrive(head.in_full(user.frames_from(head.from), body.size()), body, {});
}

bool SharedWorker::on_packet(void* context, const Worker::Arrival& arrival) {
  SharedWorker& self = *static_cast<SharedWorker*>(context);
  if (arrival.is_brief) return self.on_short_frame(arrival.packet);
  PacketHeader head;
  if (arrival.packet.size() < sizeof head) return false;
  std::memcpy(&head, arrival.packet.data(), sizeof head);
  const Bytes body = arrival.packet.subspan(sizeof head);
  const auto found = self.users.find(head.to_id);
  User* const user = found == self.users.end() ? nullptr : found->second;
  if (head.kind != PacketHeader::Kind::question)
    return user && user->arrive(head, body, arrival.offer);

  PacketHeader answer{.kind = PacketHeader::Kind::answer,
                      .last = !user,
                      .from = static_cast<int32_t>(head.number),
                      .number = user ? user->frames_from(head.from) : 0};
  if (!arrival.sender || body.size() != sizeof answer.to_id) return false;
  std::memcpy(&answer.to_id, body.data(), body.size());
  try {
    self.worker->send(*arrival.sender, Worker::Form::plain, bytes_of(answer), {}, nullptr);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it cannot pass through UCP
  }
  return false;
}

}  // namespace tutti::ucx
