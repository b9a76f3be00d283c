// Which kernels pay for a read of the abort word, as the model's stand-in for them is told.
#include "core/progress/abort_polling.h"

#include "tests/device/device.h"
#include "tests/device/model.h"

namespace tutti::test {
namespace {

constexpr const char* kByHost = "cuda=allreduce:@bounce;nccl=send:0";
constexpr const char* kByNccl = "nccl=allreduce:inf#send:0";

// `k` is a kernel's call and `s` a step's. Brackets are around a capture,
// and a blocking call comes at `.`. The stream is held back, so no step is known to have ended.
void expect_reads(std::string_view calls, std::string_view reads, const char* tune = kByHost) {
  on_devices(2, [&](Rank& rank) {
    const auto stream = new_stream();
    const TeamPtr team = rank.team(tune);
    ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
    const TestCase step({TUTTI_ALLREDUCE}, rank.rank, rank.size, device_memory());
    const TestCase kernel({TUTTI_ALLGATHER}, rank.rank, rank.size, device_memory());
    std::atomic<bool> held = true;
    queue_work(stream->handle(), [&] { held.wait(true); });
    const auto release = [&] {
      held = false;
      held.notify_one();
    };
    const auto issue = [&](char letter) {
      if (letter == '.') release();
      EXPECT_OK(tutti_call(team.get(), &(letter == 'k' ? kernel : step).call(),
                           letter == '.' ? kNoStream : stream->handle()));
    };
    abort_reads.clear();
    for (auto at = calls.begin(); at != calls.end(); ++at) {
      if (*at != '[') {
        issue(*at);
        continue;
      }
      stream->capture([&] {
        while (*++at != ']') issue(*at);
      });
    }
    EXPECT_EQ(abort_reads, reads) << calls << " under " << tune;
    release();
    stream->finish();
  });
}

TEST(AbortWord, IsReadByTheFirstKernelBehindAStepAlone) {
  expect_reads("kk", "--");
  expect_reads("kskksskk", "-R-R-");
}

TEST(AbortWord, IsNotReadBehindAStepThatHasEnded) { expect_reads("s.k", "-"); }

TEST(AbortWord, IsReadByTheFirstKernelOfEachGraph) {
  expect_reads("[kk][kk]k", "R-R--");
  expect_reads("[kskk]", "ReR-");
}

TEST(AbortWord, IsNotLeftToAKernelThatIsOnlyCaptured) { expect_reads("s[k]kk", "RR-"); }

TEST(AbortWord, IsReadByEveryKernelOutsideGraphsOnceAGraphHoldsAStep) {
  expect_reads("[s]kk.kk[kk]", "RRRRR-");
}

TEST(AbortWord, IsReadByAnEpilogueForGraphsThatWereCapturedBefore) { expect_reads("[k]s", "Re"); }

TEST(AbortWord, IsReadByTheEpilogueOfNcclAlone) { expect_reads("kskk", "-e--", kByNccl); }

TEST(AbortWord, IsReadByMessagesUntilTheStepHasEnded) {
  DeviceStatus page{};
  const CompletionFlags completion(page);
  AbortPolling abort_polling(completion);
  EXPECT_FALSE(abort_polling.of_message(false));
  EXPECT_FALSE(abort_polling.of_message(true));
  abort_polling.note_collective(AbortPolling::kEager, 1, true);
  abort_polling.note_collective(AbortPolling::kEager, 2, false);
  EXPECT_TRUE(abort_polling.of_message(false));
  page.device_done = 1;
  EXPECT_FALSE(abort_polling.of_message(false));
  EXPECT_TRUE(abort_polling.of_message(true));
}

}  // namespace
}  // namespace tutti::test
