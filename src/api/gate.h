// Counts the threads that are inside something, so that another can shut newcomers out and wait for
// the rest to leave. To pass costs one atomic instruction, and never waits.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <thread>

namespace tutti {

class Gate {
 public:
  // False where the gate is shut. Otherwise its thread is inside while it lives.
  class Pass {
   public:
    // The seat is taken before the last look at `shut_`, and `shut` comes before a look at the
    // seats. All are sequentially consistent, so one of the two threads sees the other.
    explicit Pass(Gate& gate) : gate_(gate) {
      if (gate.shut_.load(std::memory_order_relaxed)) return;
      seat_ = gate.take_seat();
      admitted_ = !gate.shut_;
      if (!admitted_) leave();
    }
    Pass(Pass&&) = delete;
    ~Pass() {
      if (admitted_) leave();
    }
    explicit operator bool() const { return admitted_; }

   private:
    void leave() {
      if (seat_) return seat_->store({}, std::memory_order_release);
      --gate_.standing_;
    }

    Gate& gate_;
    std::atomic<std::thread::id>* seat_ = nullptr;
    bool admitted_ = false;
  };

  void open() { shut_ = false; }
  // False if it was shut already.
  bool shut() { return !shut_.exchange(true); }

  bool empty() const {
    const auto is_free = [](const auto& seat) { return seat.load() == std::thread::id(); };
    return std::ranges::all_of(seats_, is_free) && standing_ == 0;
  }
  bool seats_this_thread() const {
    const auto is_mine = [](const auto& seat) { return seat.load() == std::this_thread::get_id(); };
    return std::ranges::any_of(seats_, is_mine);
  }

 private:
  // Null where all are taken.
  std::atomic<std::thread::id>* take_seat() {
    const std::thread::id mine = std::this_thread::get_id();
    for (std::atomic<std::thread::id>& seat : seats_) {
      if (std::thread::id nobody; seat.compare_exchange_strong(nobody, mine)) return &seat;
    }
    ++standing_;
    return nullptr;
  }

  std::array<std::atomic<std::thread::id>, 4> seats_{};
  std::atomic<int> standing_ = 0;
  std::atomic<bool> shut_ = true;
};

}  // namespace tutti
