// Receives on the CPU that name no source. Each is held back until a probe finds a message with its
// tag, and then receives from that rank. Whoever polls one of them probes for all, oldest first.
#pragma once

#include <list>

#include "host_work.h"

namespace tutti_torch {

class AnySource final : public HostWork::Order {
 public:
  using Pointer = HostWork::Pointer;

  AnySource(std::shared_ptr<Team> team, int ranks) : team_(std::move(team)), ranks_(ranks) {}

  void add(const Pointer& work) override {
    {
      const std::scoped_lock lock(mutex_);
      waiting_.push_back({work});
    }
    advance();
  }

  // A receive that names its source must not take a message that a probe has just found.
  void start_named(HostWork& work) {
    const std::scoped_lock lock(mutex_);
    work.start();
  }

  Pointer advance() override {
    std::list<Waiting> started;   // freeing one may need the GIL, so it outlives the lock
    std::vector<int32_t> missed;  // or a later receive could get the earlier message
    const std::scoped_lock lock(mutex_);
    for (auto next = waiting_.begin(); next != waiting_.end();) {
      const auto each = next++;
      try {
        if (!match(*each, missed)) continue;
      } catch (...) {
        each->work->refuse(std::current_exception());
      }
      started.splice(started.end(), waiting_, each);
    }
    return nullptr;
  }

  void note_future() override {}

 private:
  struct Waiting {
    Pointer work;
    Clock::time_point since = Clock::now();
    Clock::time_point looked_at = since;  // for the peers
    bool was_alone = false;
  };

  bool match(Waiting& waiting, std::vector<int32_t>& missed) {
    const tutti_call_t& call = waiting.work->plan().calls()[0];
    if (std::ranges::find(missed, call.tag) == missed.end()) {
      int32_t peer = -1;
      team_->use([&](tutti_team_t* team) { return tutti_probe(team, call.tag, &peer); });
      if (peer >= 0) {
        waiting.work->start_from(peer);
        return true;
      }
      missed.push_back(call.tag);
    }
    if (is_overdue(waiting.since, call.timeout))
      team_->raise(
          c10::str("a receive from any rank waited ", call.timeout, " s for tag ", call.tag));
    if (!is_overdue(waiting.looked_at, 1)) return false;
    // What the last peer sent has had a second to come.
    if (waiting.was_alone) team_->raise("a receive from any rank has no other rank left");
    waiting.was_alone = is_alone();
    waiting.looked_at = Clock::now();
    return false;
  }

  bool is_alone() {
    std::vector<int32_t> survivors(ranks_);
    int32_t count = 0;
    team_->use(
        [&](tutti_team_t* team) { return tutti_team_survivors(team, survivors.data(), &count); });
    return count == 1;
  }

  std::shared_ptr<Team> team_;
  int ranks_;
  std::mutex mutex_;
  std::list<Waiting> waiting_;
};

}  // namespace tutti_torch
