// A random program that mixes graphs, streams, threads, sub-teams, messages, aborts and destroys.
// --gtest_random_seed chooses another program, and TUTTI_TEST_SECONDS says how long it runs.
#include <bit>
#include <list>
#include <optional>
#include <span>
#include <thread>

#include "support/clock.h"
#include "support/vocabulary.h"
#include "tests/device/device.h"
#include "tests/harness/environment.h"
#include "tests/harness/faults.h"
#include "tests/harness/mail.h"

namespace tutti::test::random_program {
namespace {

constexpr int kRanks = 4;

class Dice {
 public:
  explicit Dice(uint32_t seed) : engine(seed) {}
  int below(size_t end) { return static_cast<int>(engine() % end); }
  bool one_in(int odds) { return below(odds) == 0; }

  std::mt19937 engine;
};

using Streams = std::array<std::unique_ptr<Stream>, 2>;

// A collective or a group of messages, with buffers of its own.
struct Operation {
  std::optional<TestCase> problem;
  std::optional<Mail> mail;
  std::vector<tutti_call_t> calls;
  bool may_part = false;                         // its calls may be requests of their own
  std::array<std::function<void()>, 2> replays;  // by stream

  // In the current round.
  bool issued = false;
  std::vector<RequestPtr> requests;
  Stream* stream = nullptr;  // where nothing else tells how it ends
  tutti_status_t status = TUTTI_OK;
};

// One rank's share of a team. Its ranks roll the `common` dice alike.
class Actor {
 public:
  Actor(tutti_team_t* team, const Streams& streams, uint32_t seed, bool prepares)
      : team(team), streams_(streams), common_(seed) {
    for (int each = 0; each < 6; ++each) add_collective(each < 4);
    for (int each = 0; each < 3; ++each) add_messages(each < 2);
    if (!prepares) return;
    EXPECT_OK(tutti_team_prepare(team, TUTTI_MEMORY_HOST));
    EXPECT_OK(tutti_team_prepare(team, TUTTI_MEMORY_CUDA));
    for (Operation* each : on_device_) capture(*each);
  }

  // Refills some operations, and gives them in the order in which all ranks are to issue them.
  std::vector<Operation*> deal() {
    std::vector<Operation*> hand;
    for (Operation& each : operations_) {
      if (common_.one_in(3)) continue;
      each.problem ? each.problem->refill() : each.mail->refill();
      hand.insert(hand.begin() + common_.below(hand.size() + 1), &each);
    }
    return hand;
  }

  // In a form that the `own` dice choose. With `alone`, on the stream for its kind, and to its end.
  void issue(Operation& operation, Dice& own, bool alone) {
    const int lane = alone ? (operation.mail ? 1 : 0) : own.below(2);
    Stream& stream = *streams_[lane];
    if (own.one_in(20)) stream.delay(1);
    operation.issued = true;
    const int form = own.below(6);
    if (form < 2 && operation.replays[lane] && !watchdog_destroys) {
      operation.replays[lane]();
      operation.stream = &stream;
    } else if (form < 4 && operation.problem) {
      if (form % 2 == 0) operation.stream = &stream;
      note(operation, tutti_call(team, operation.calls.data(),
                                 operation.stream ? stream.handle() : kNoStream));
    } else if (form == 3 && operation.may_part) {
      for (const tutti_call_t& call : operation.calls) start(operation, {&call, 1}, kNoStream);
    } else {
      start(operation, operation.calls, form % 2 == 0 ? stream.handle() : kNoStream);
    }
    if (alone) finish(operation);
  }

  // What ended well has to be right, also in a team that has failed since.
  void check() {
    finish_all();
    for (const auto& stream : streams_) stream->finish();
    for (Operation& each : operations_) {
      if (!std::exchange(each.issued, false)) continue;
      if (std::exchange(each.status, TUTTI_OK) == TUTTI_OK) {
        EXPECT_TRUE(each.problem ? each.problem->solved() : each.mail->delivered())
            << name_of(each.calls[0].collective);
      } else if (each.problem) {
        EXPECT_TRUE(each.problem->in_bounds()) << name_of(each.calls[0].collective);
      }
    }
  }

  // A watchdog's may run beside the others.
  void destroy() {
    if (destroyed_.exchange(true)) return;
    const tutti_status_t status = tutti_team_destroy(team);
    expect_allowed(status);
    ended_well_ = status == TUTTI_OK;
  }

  tutti_team_t* const team;
  bool is_aborted = false;         // by some rank, at some time in this round
  bool watchdog_destroys = false;  // on this rank

 private:
  void add_collective(bool on_device) {
    const int rank = tutti_team_rank(team);
    const int size = tutti_team_size(team);
    const auto collective = static_cast<tutti_collective_t>(common_.below(kCollectiveCount));
    Spec spec = random_spec(common_.engine, collective, rank, size, max_bytes());
    // An average by a factor is exact only where that is a power of two.
    if (spec.op == TUTTI_AVG && !std::has_single_bit(static_cast<unsigned>(size)))
      spec.op = TUTTI_SUM;
    Operation& added = operations_.emplace_back();
    added.problem.emplace(spec, rank, size, on_device ? device_memory() : host_memory());
    added.calls = {added.problem->call()};
    // A rank with no data has nothing else to go by.
    added.calls[0].output.memory = on_device ? TUTTI_MEMORY_CUDA : TUTTI_MEMORY_HOST;
    if (on_device) on_device_.push_back(&added);
  }

  void add_messages(bool on_device) {
    const int size = tutti_team_size(team);
    const bool to_self = size == 1 || common_.one_in(4);
    const int64_t most = max_bytes();
    Operation& added = operations_.emplace_back();
    added.mail.emplace(random_letters(common_.engine, size, most, to_self), tutti_team_rank(team),
                       on_device ? device_memory() : host_memory());
    added.calls = on_device ? added.mail->calls() : added.mail->shuffled_calls();
    added.may_part = !to_self;
    if (on_device) on_device_.push_back(&added);
  }

  int64_t max_bytes() {
    return common_.one_in(rounds(16, 4)) ? rounds(300'000, 2'000'000) : 20'000;
  }

  void capture(Operation& operation) {
    for (size_t lane = 0; lane < streams_.size(); ++lane) {
      operation.replays[lane] = streams_[lane]->capture(
          [&] { start(operation, operation.calls, streams_[lane]->handle()); });
      operation.requests.clear();
    }
  }

  void start(Operation& operation, std::span<const tutti_call_t> calls, tutti_stream_t stream) {
    tutti_request_t* request = nullptr;
    note(operation, tutti_prepare(team, calls.data(), calls.size(), &request));
    if (!request) return;
    operation.requests.emplace_back(request, tutti_request_free);
    note(operation, tutti_start(request, stream));
  }

  void finish(Operation& operation) {
    for (const RequestPtr& each : std::exchange(operation.requests, {}))
      note(operation, tutti_wait(each.get()));
    if (!operation.stream) return;
    std::exchange(operation.stream, nullptr)->finish();
    if (!ended_well_) note(operation, tutti_team_status(team));
  }

  void finish_all() {
    for (Operation& each : operations_) finish(each);
  }

  void note(Operation& operation, tutti_status_t status) const {
    expect_allowed(status);
    if (status != TUTTI_OK) operation.status = status;
  }

  void expect_allowed(tutti_status_t status) const {
    if (is_aborted && status != TUTTI_OK) {
      EXPECT_THAT(tutti_last_error(),
                  testing::ContainsRegex("was aborted|has been destroyed|has failed on another"));
    } else {
      EXPECT_OK(status);
    }
  }

  const Streams& streams_;
  Dice common_;
  std::list<Operation> operations_;
  std::vector<Operation*> on_device_;
  std::atomic<bool> destroyed_ = false;
  std::atomic<bool> ended_well_ = false;
};

// The life of a team of all ranks, and of a split of it. Memory is allocated and freed only while
// no rank has a call under way, as that waits for the whole GPU.
class Act {
 public:
  Act(Rank& rank, tutti_team_t* root, const std::array<Streams, 2>& streams, uint32_t seed)
      : rank_(rank), common_(seed), own_(seed + 1 + rank.rank) {
    std::vector<std::string> tunes = {""};
    for (const std::string& each : device_algorithms(true)) tunes.push_back("cuda=@" + each);
    for (int& color : colors_) color = common_.below(2);
    const bool prepares = !common_.one_in(4);
    tutti_team_options_t options = tutti_team_defaults();
    options.timeout = 30;
    tutti_team_t* team = root;
    for (const int level : {0, 1}) {
      const std::string& tune = tunes[common_.below(tunes.size())];
      options.tune = tune.c_str();
      options.name = level == 0 ? "whole" : "part";
      const int color = level * colors_[rank.rank];
      if (tutti_team_split(team, color, own_.below(kRanks), &options, &team) != TUTTI_OK)
        throw std::runtime_error(tutti_last_error());
      actors_[level].emplace(team, streams[level], common_.engine() + color, prepares);
    }
    rank_.meet();
  }

  void play() {
    for (int rounds = common_.below(4); rounds > 0; --rounds) {
      issue_round();
      check();
    }
    const int ending = common_.below(3);
    if (ending == 0) {
      abort_round();
      check();
    } else {
      issue_round();
      if (ending == 1) check();  // or else destroy has calls to wait for
    }
    for (std::optional<Actor>& each : actors_) each->destroy();
    check();
    rank_.meet();
  }

 private:
  // One thread issues all in an order that the ranks share, or each team has one for its
  // collectives and one for its messages.
  void issue_round(const std::function<void()>& at_start = [] {}) {
    const std::array hands = {actors_[0]->deal(), actors_[1]->deal()};
    Dice order(common_.engine());
    at_start();
    if (!order.one_in(3)) {
      for (size_t next[2] = {}; next[0] < hands[0].size() || next[1] < hands[1].size();) {
        const int level = order.below(2);
        if (next[level] < hands[level].size())
          actors_[level]->issue(*hands[level][next[level]++], own_, false);
      }
      return;
    }
    std::list<std::jthread> threads;
    for (int each = 0; each < 4; ++each) {
      threads.emplace_back([&, level = each / 2, messages = each % 2 == 1, seed = own_.engine()] {
        make_current(rank_.rank % gpu_count());
        Dice own(seed);
        for (Operation* operation : hands[level]) {
          if (operation->mail.has_value() == messages) actors_[level]->issue(*operation, own, true);
        }
      });
    }
  }

  // One rank's watchdog aborts both of its teams at some moment, and may destroy them too.
  void abort_round() {
    const int culprit = common_.below(kRanks);
    const bool destroys = common_.one_in(2) && culprit == rank_.rank;
    rank_.meet();
    actors_[0]->is_aborted = true;
    actors_[1]->is_aborted = colors_[culprit] == colors_[rank_.rank];
    for (std::optional<Actor>& each : actors_) each->watchdog_destroys = destroys;
    std::jthread watchdog;
    issue_round([&] {
      if (culprit != rank_.rank) return;
      const std::chrono::microseconds delay(own_.below(size_t{1} << own_.below(16)));
      watchdog = std::jthread([this, delay, destroys] {
        std::this_thread::sleep_for(delay);
        for (std::optional<Actor>& each : actors_) EXPECT_OK(tutti_team_abort(each->team));
        for (std::optional<Actor>& each : actors_) {
          if (destroys) each->destroy();
        }
      });
    });
  }

  void check() {
    for (std::optional<Actor>& each : actors_) each->check();
  }

  Rank& rank_;
  Dice common_;
  Dice own_;
  std::array<int, kRanks> colors_{};
  std::array<std::optional<Actor>, 2> actors_;
};

using RandomProgram = DeviceTest;

TEST_F(RandomProgram, RunsClean) {
  if (launches_block()) GTEST_SKIP() << "CUDA_LAUNCH_BLOCKING makes every launch wait";
  const uint32_t seed = testing::GTEST_FLAG(random_seed);
  const char* const given = std::getenv("TUTTI_TEST_SECONDS");
  const std::chrono::seconds length(given ? std::stoi(given) : rounds(3, 120));
  // Threads' streams wait in no common order, so each needs a hardware queue. MPS has about a
  // hundred.
  const ScopedVariable queues("CUDA_DEVICE_MAX_CONNECTIONS", "16");
  on_devices(kRanks, [&](Rank& rank) {
    const std::array streams = {Streams{new_stream(), new_stream()},
                                Streams{new_stream(), new_stream()}};
    const TeamPtr root = rank.team();
    const Clock::time_point end = Clock::now() + length;
    Dice dice(seed);
    int acts = 0;
    for (int32_t ends = 0; ends == 0; ++acts) {
      SCOPED_TRACE(testing::Message() << "seed " << seed << ", act " << acts);
      Act(rank, root.get(), streams, dice.engine()).play();
      ends = HasFailure() || Clock::now() > end ? 1 : 0;
      ASSERT_OK(tutti_allreduce(root.get(), &ends, &ends, 1, TUTTI_INT32, TUTTI_MAX, kNoStream));
    }
    if (rank.rank == 0) std::printf("%d acts\n", acts);
  });
}

}  // namespace
}  // namespace tutti::test::random_program
