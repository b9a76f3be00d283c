// A task that is cancelled may still wait, for a device to let go of its buffers.
#include "support/task.h"

#include <gtest/gtest.h>

#include "core/progress/task_runner.h"

namespace tutti::test {
namespace {

// Holds a buffer until the test lets go of it.
struct Card {
  bool asked_to_stop = false;
  bool has_let_go = false;
  bool buffer_is_freed = false;

  Task transfer() {
    co_await until(1, [] { return false; });
  }
  Task stop() {
    asked_to_stop = true;
    co_await until(kOwnWork, [this] { return has_let_go; });
  }
  Task send() {
    const std::shared_ptr<Card> buffer(this, [](Card* card) { card->buffer_is_freed = true; });
    Task sending = with_cleanup(transfer(), [this] { return stop(); });
    co_await sending;
  }
};

struct FlagStatus final : Status {
  bool holds_streams() const override { return false; }
  void fail(const Error& /*error*/) override { has_failed = true; }
  void fail_by_current() override { has_failed = true; }
  bool failed() const override { return has_failed; }
  void check() override {
    if (has_failed) throw Error(TUTTI_ERROR_PEER, "failed");
  }
  void listen() override {}
  void share_alarm(std::shared_ptr<uint64_t> /*word*/) override {}
  void check_wait(const Label& /*label*/, int /*peer*/, double /*waited*/) override {}
  void note_wait(const Label& /*label*/, int /*peer*/, const TimedWait& /*wait*/) override {}
  double time_running(double seconds) override { return seconds; }

  bool has_failed = false;
};

void expect_to_finish_only_after(Card& card, TaskRunner& runner) {
  for (int i = 0; i < 10; ++i) ASSERT_NE(runner.step(), Task::Step::done);
  EXPECT_TRUE(card.asked_to_stop);
  EXPECT_FALSE(card.buffer_is_freed);
  card.has_let_go = true;
  EXPECT_EQ(runner.step(), Task::Step::done);
  EXPECT_TRUE(card.buffer_is_freed);
  EXPECT_FALSE(runner.busy());
}

TEST(Cancellation, LetsAFailedTeamsTaskCleanUpBeforeItEnds) {
  Card card;
  FlagStatus status;
  TaskRunner runner(status);
  runner.begin({}, [&] { return card.send(); });
  runner.step();
  EXPECT_FALSE(card.asked_to_stop);
  status.has_failed = true;
  expect_to_finish_only_after(card, runner);
}

Task fail_in_a_wait(int& polls) {
  co_await until(2, [&] { return ++polls == 3 ? throw Error(TUTTI_ERROR_MISMATCH, "") : false; });
}

TEST(Cancellation, ReachesABranchWhoseSiblingFails) {
  Card card;
  FlagStatus status;
  TaskRunner runner(status);
  int polls = 0;
  runner.begin({}, [&] { return together(fail_in_a_wait(polls), card.send()); });
  expect_to_finish_only_after(card, runner);
  EXPECT_TRUE(status.has_failed);
}

TEST(Cancellation, DoesNotCutShortACleanupThatHasBegun) {
  Card card;
  FlagStatus status;
  TaskRunner runner(status);
  int polls = 0;
  runner.begin({}, [&] { return together(card.send(), fail_in_a_wait(polls)); });
  while (!card.asked_to_stop) runner.step();
  status.has_failed = true;
  expect_to_finish_only_after(card, runner);
}

TEST(Cancellation, KeepsATaskThatHasNotBegunFromBeginning) {
  Card card;
  FlagStatus status;
  status.has_failed = true;
  TaskRunner runner(status);
  runner.begin({}, [&] { return card.send(); });
  EXPECT_EQ(runner.step(), Task::Step::done);
  EXPECT_FALSE(card.asked_to_stop);
}

}  // namespace
}  // namespace tutti::test
