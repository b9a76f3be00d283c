// The blocking allgather through a group's store, by which its first team forms.
//
// A store outlives its groups, under torchrun even their processes, and the next group gets the
// same name. So no key is used twice: each rank draws a ticket from a counter, rank 0's names this
// attempt's keys, and rank 0 tells the others under their own tickets. Whatever an earlier attempt
// left behind, no living rank reads it.
#pragma once

#include <algorithm>
#include <exception>
#include <string>
#include <thread>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <vector>

#include "timeout.h"

namespace tutti_torch {

class StoreBootstrap {
 public:
  StoreBootstrap(c10d::Store& store, int rank, int size, Timeout timeout, std::string name)
      : store_(store), rank_(rank), size_(size), timeout_(timeout), name_(std::move(name)) {}

  tutti_bootstrap_t callbacks() { return {&start, nullptr, this}; }
  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  using Keys = std::vector<std::string>;

  static constexpr const char* kDrawn = "tutti/tickets";
  static constexpr const char* kSpent = "tutti/spent";  // those of groups that have formed

  static std::string answer_key(int64_t ticket) { return c10::str("tutti/answer/", ticket); }

  static tutti_status_t start(void* context, const void* mine, void* all, size_t bytes) try {
    static_cast<StoreBootstrap*>(context)->allgather(static_cast<const uint8_t*>(mine),
                                                     static_cast<uint8_t*>(all), bytes);
    return TUTTI_OK;
  } catch (...) {
    static_cast<StoreBootstrap*>(context)->error_ = std::current_exception();
    return TUTTI_ERROR_SYSTEM;
  }

  void allgather(const uint8_t* mine, uint8_t* all, size_t bytes) {
    if (round_ == 0) attempt_ = find_attempt();
    Keys keys(size_);
    for (int rank = 0; rank < size_; ++rank)
      keys[rank] = c10::str("tutti/", attempt_, "/", round_, "/", rank);
    store_.set(keys[rank_], std::vector(mine, mine + bytes));
    round_ == 0 && rank_ == 0 ? answer_tickets_until(keys) : wait_for(keys);
    for (const auto& value : store_.multiGet(keys)) {
      TORCH_CHECK(value.size() == bytes, "Tutti: the ranks have different versions of it");
      all = std::copy(value.begin(), value.end(), all);
    }
    ++round_;
  }

  std::string find_attempt() {
    const int64_t ticket = store_.add(kDrawn, 1);
    if (rank_ == 0) return std::to_string(ticket);
    wait_for({answer_key(ticket)});
    return store_.get_to_str(answer_key(ticket));
  }

  // A store cannot wait for either of two keys, so this polls.
  void answer_tickets_until(const Keys& keys) {
    constexpr std::chrono::microseconds kShortestNap{50};
    constexpr std::chrono::microseconds kLongestNap{10'000};
    const Clock::time_point since = Clock::now();
    const int64_t spent = store_.add(kSpent, 0);
    int64_t answered = spent;
    for (auto nap = kShortestNap; !store_.check(keys); nap = std::min(2 * nap, kLongestNap)) {
      for (const int64_t drawn = store_.add(kDrawn, 0); answered < drawn; nap = kShortestNap)
        store_.set(answer_key(++answered), attempt_);
      std::this_thread::sleep_for(nap);
      if (is_overdue(since, seconds_of(timeout_))) name_absent_rank(keys);
    }
    store_.add(kSpent, answered - spent);
  }

  void wait_for(const Keys& keys) try {
    store_.wait(keys, timeout_);
  } catch (const std::exception&) {
    name_absent_rank(keys);
  }

  // Rank r writes keys[r].
  void name_absent_rank(const Keys& keys) {
    for (size_t rank = 0; rank < keys.size(); ++rank) {
      TORCH_CHECK_WITH(DistBackendError, store_.check({keys[rank]}), "Tutti: rank ", rank,
                       " did not join team \"", name_, "\" within ", seconds_of(timeout_), " s");
    }
  }

  c10d::Store& store_;
  int rank_;
  int size_;
  Timeout timeout_;
  std::string name_;
  std::string attempt_;
  int round_ = 0;
  std::exception_ptr error_;
};

}  // namespace tutti_torch
