// What the model alone can arrange: a progress thread that is stuck, and a conditional node.
#include "core/progress/progress_thread.h"
#include "tests/device/model.h"
#include "tests/device/words.h"

namespace tutti::test {
namespace {

// As a library does that frees GPU memory there: the thread waits for the stream that waits for it.
TEST(StuckProgressThread, KeepsNoStreamPastTheDeadline) {
  on_devices(2, [](Rank& rank) {
    const std::unique_ptr<Stream> streams[] = {new_stream(), new_stream()};
    const Words summed(100, 7);
    const Words on_host(100, 7, pinned_memory());
    const Words letter(100, 7);
    tutti_team_options_t options = rank.options();
    options.tune = "nccl=0;cuda=@bounce";
    options.timeout = 1;
    const TeamPtr team = Rank::join(options);
    const auto run = [&] {
      issue(team, summed.call(), *streams[0]);
      issue(team, on_host.call(), *streams[0]);
      issue(team, letter.message(rank.rank == 1, 1 - rank.rank), *streams[1]);
      for (const auto& each : streams) each->finish();
    };
    run();
    rank.meet();
    if (rank.rank == 0) {
      std::atomic<int> phase = 0;
      proxy_thread().add(&phase, [&] {
        int waiting = 0;
        phase.compare_exchange_strong(waiting, 1);
        phase.wait(1);
        return Urgency::nothing;
      });
      while (phase == 0) sleep_ms(1);
      run();
      EXPECT_ERROR(tutti_team_status(team.get()), TUTTI_ERROR_TIMEOUT, "progress thread");
      EXPECT_EQ(summed.values(), Words::Values{Words::kOnes});
      EXPECT_EQ(letter.values(), Words::Values{Words::kOnes});
      phase = 2;
      phase.notify_one();
      proxy_thread().remove(&phase);
    }
    rank.meet();
  });
}

TEST(ConditionalNode, TakesKernelsAndRefusesWhatElseWithTheReason) {
  on_devices(2, [](Rank& rank) {
    const auto stream = new_stream();
    const Words words(100, 1);
    const TeamPtr team = prepared(rank.team("nccl=0;cuda=allgather:@bounce"));
    captures_a_body = true;
    const auto replay = stream->capture([&] {
      for (const tutti_call_t& call :
           {words.call(TUTTI_ALLGATHER), words.message(true, 1 - rank.rank)}) {
        EXPECT_ERROR(tutti_call(team.get(), &call, stream->handle()), TUTTI_ERROR_ARGUMENT,
                     "conditional node .* cuda/bounce");
      }
      issue(team, words.call(), *stream);
    });
    replay();
    stream->finish();
    EXPECT_EQ(words.values(), Words::Values{2});
  });
}

}  // namespace
}  // namespace tutti::test
