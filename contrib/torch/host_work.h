// Calls on CPU tensors that run in the background. Whichever thread sees one end first, the
// program's or the finisher's, completes its future and so runs its callbacks.
#pragma once

#include <c10/util/ScopeExit.h>

#include "future_callbacks.h"
#include "interpreter.h"
#include "work.h"

namespace tutti_torch {

class HostWork final : public PlanWork {
 public:
  using Pointer = c10::intrusive_ptr<HostWork>;

  // Decides when a collective starts, or a receive from any source.
  struct Order {
    virtual ~Order() = default;
    virtual void add(const Pointer& work) = 0;
    // Starts the works whose turn has come, and gives the one that holds up the rest, if any.
    virtual Pointer advance() = 0;
    virtual void note_future() = 0;
  };

  enum class Stage : uint8_t { held, running, ended, calling_back, settled };

  // Raises for bad arguments. With no `order`, the caller starts it.
  HostWork(std::shared_ptr<Team> team, Plan plan, std::shared_ptr<Order> order)
      : PlanWork(std::move(team), std::move(plan)),
        order_(std::move(order)),
        copies_back_(plan_.copies_back()) {
    if (!plan_.calls().empty() && !plan_.lacks_source()) request_ = plan_.prepare(*team_);
    if (plan_.has_messages()) team_->begin_messages(plan_.sends());
  }

  Stage stage() const { return stage_; }
  bool copies_back() const { return copies_back_; }
  bool calls_back_here() const {
    return stage_ == Stage::calling_back && caller_ == std::this_thread::get_id();
  }

  // Whether callbacks that are attached by now may still run. Once this has found the future being
  // completed, a callback that is attached later runs in the thread that attaches it.
  bool may_call_back() const {
    if (has_callbacks(*future_)) return true;
    if (stage_ != Stage::calling_back) return false;
    while (!future_->completed()) std::this_thread::yield();
    return true;
  }

  // Never waits. An error ends the work.
  void start() {
    const std::scoped_lock lock(driving_);
    if (stage_ != Stage::held) return;
    try {
      if (plan_.stamp.trace) plan_.stamp.trace->begin(std::nullopt);
      plan_.copy_in();
      if (request_) team_->check(tutti_start(request_.get(), TUTTI_NO_STREAM));
    } catch (...) {
      refusal_ = std::current_exception();
    }
    stage_ = Stage::running;
  }

  // These two are for its order, while it is held.
  void start_from(int peer) {
    plan_.name_source(peer);
    request_ = plan_.prepare(*team_);
    start();
  }
  void refuse(std::exception_ptr error) {
    refusal_ = std::move(error);
    stage_ = Stage::running;
  }

  int sourceRank() const override {
    const bool is_receive = plan_.calls().size() == 1 && plan_.has_messages() && !plan_.sends();
    TORCH_CHECK(is_receive && stage_ != Stage::held, "Tutti: only a matched receive has a source");
    return plan_.calls()[0].peer;
  }

  void raise_if_refused() const {
    if (stage_ != Stage::held && refusal_) std::rethrow_exception(refusal_);
  }

  bool isCompleted() override {
    const WithoutGil without_gil;
    if (stage_ == Stage::held) make_way();
    poll();
    return Work::isCompleted();
  }

  // Waits, and raises nothing.
  void end() {
    const WithoutGil without_gil;
    while (stage_ == Stage::held) {
      make_way();
      if (stage_ == Stage::held) nap();
    }
    drive(std::unique_lock(driving_), &tutti_wait);
  }

  bool wait(Timeout timeout) override {
    if (timeout != kNoTimeout) wait_at_most(timeout);
    end();
    return Work::wait();
  }

  c10::intrusive_ptr<Future> getFuture() override {
    if (order_) order_->note_future();
    // A callback may wait for this future, as PowerSGD's do, and no thread be left to complete it.
    if (callbacks_running > 0) end();
    return future_;
  }

 private:
  static inline thread_local int callbacks_running = 0;

  void poll() { drive(std::unique_lock(driving_, std::try_to_lock), &tutti_test); }

  void make_way() {
    const Pointer ahead = order_->advance();
    if (!ahead) return;
    ahead->poll();
    const double timeout = plan_.calls()[0].timeout;
    if (ahead->stage_ == Stage::calling_back && is_overdue(ahead->called_back_at_, timeout))
      give_up(timeout);
  }

  void give_up(double waited) {
    const std::scoped_lock lock(driving_);
    if (stage_ != Stage::held) return;
    team_->abort();
    const std::string why =
        c10::str("a call waited ", waited,
                 " s for a callback of an earlier call's future, which has to return first");
    refuse(std::make_exception_ptr(
        c10::DistBackendError(reworded(why, team_->watchdog().name()), nullptr)));
  }

  void drive(std::unique_lock<std::mutex> lock, tutti_status_t (*verb)(tutti_request_t*)) {
    if (!lock || stage_ != Stage::running) return;
    std::exception_ptr error = refusal_;
    if (request_ && !error) {
      const tutti_status_t status = verb(request_.get());
      if (status == TUTTI_IN_PROGRESS) return;
      try {
        team_->check(status);
        plan_.copy_back();
      } catch (...) {
        error = std::current_exception();
      }
    }
    request_.reset();
    if (const auto& trace = plan_.stamp.trace) error ? trace->fail() : trace->end(std::nullopt);
    stage_ = Stage::ended;
    finish(error);
    lock.unlock();  // the rest may need the GIL, and runs the program's callbacks
    if (plan_.has_messages()) team_->end_messages(plan_.sends());
    plan_.release([](const Tensor&) {});
    call_back(error);
  }

  void call_back(const std::exception_ptr& error) {
    caller_ = std::this_thread::get_id();
    called_back_at_ = Clock::now();
    stage_ = Stage::calling_back;
    ++callbacks_running;
    const auto settle = c10::make_scope_exit([&] {
      --callbacks_running;
      stage_ = Stage::settled;
      if (order_) order_->advance();
    });
    error ? future_->setError(error) : future_->markCompleted(result());
  }

  std::shared_ptr<Order> order_;
  bool copies_back_;
  std::atomic<Stage> stage_ = Stage::held;
  std::mutex driving_;
  Request request_{nullptr, &tutti_request_free};
  c10::intrusive_ptr<Future> future_ = c10::make_intrusive<Future>(c10::ListType::ofTensors());

  // Each is written once, before the stage that makes it valid.
  std::exception_ptr refusal_;
  std::thread::id caller_;
  Clock::time_point called_back_at_;
};

}  // namespace tutti_torch
