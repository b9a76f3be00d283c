// A UCX with CUDA support frees GPU memory on the thread that sends, which waits for all streams.
// One of those waits for that thread.
#include "tests/ucx/cuda_aware.h"
#include "core/transport/transport.h"
#include "tests/device/forms.h"
#include "tests/device/words.h"
#include "tests/ucx/ucx.h"

namespace tutti::test {
namespace {

class CudaAwareUcx : public UcxTest {
 protected:
  void SetUp() override {
    UcxTest::SetUp();
    if (!has_ucx_model()) GTEST_SKIP() << "this build found no libucp to link with";
  }

 private:
  ScopedVariable transports_{"TUTTI_TLS", "ucx"};
  ScopedVariable network_{"UCX_TLS", "all"};
};

void wait_for_the_gpu() { default_platform().runtime->open(0)->finish_all(); }

void make_a_first_call_on_a_stream(Rank& rank) {
  in_ucx_model<void (*)()>("free_gpu_memory") = wait_for_the_gpu;
  use_device(0);

  const auto stream = new_stream();
  const Words summed(100, 1);
  const TeamPtr team = rank.team();
  issue(team, summed.call(), *stream);
  stream->finish();
  EXPECT_OK(tutti_team_status(team.get()));
  EXPECT_EQ(summed.values(), Words::Values{2});
  EXPECT_TRUE(in_ucx_model<bool>("has_sent"));
}

TEST_F(CudaAwareUcx, NeverWaitsForTheGpuOnTheThreadThatAStreamWaitsFor) {
  for (const char* list : {"all", "tcp,cuda_copy", "^self"}) {
    const ScopedVariable given("UCX_TLS", list);
    on_processes(2, make_a_first_call_on_a_stream);
  }
}

// The caller is slow, as it makes its own progress between two looks at the call.
TEST_F(CudaAwareUcx, GetsGpuMemoryOnlyFromBlockingCallsAndNeverOnThatThread) {
  on_processes(2, [](Rank& rank) {
    static std::atomic<int> calls;
    in_ucx_model<void (*)()>("call_cuda") = [] {
      ++calls;
      EXPECT_FALSE(proxy_thread().is_current());
    };
    use_device(0);
    tutti_team_options_t options = rank.options();
    options.progress = [](void*) {
      proxy_thread().wake(Urgency::spin);
      sleep_ms(2);
    };
    const TeamPtr team = Rank::join(options);
    const auto stream = new_stream();
    TestCase problem({TUTTI_ALLGATHER, 200'000}, rank.rank, rank.size, device_memory());
    for (const Form form : {Form::stream, Form::request, Form::graph})
      solve(team, problem, rank.rank == 0 ? form : Form::blocking, *stream);
    EXPECT_EQ(calls, 0);
    for (int i = 0; i < 3; ++i) solve(team, problem, Form::blocking, *stream);
    EXPECT_GT(calls, 6);
  });
}

TEST_F(CudaAwareUcx, ADeadlineFiresWhileItsSetUpIsStuckAndStreamsAreStillServed) {
  on_processes(2, [](Rank& rank) {
    static std::atomic<bool> is_stuck = true;
    in_ucx_model<void (*)()>("call_cuda") = [] { is_stuck.wait(true); };
    use_device(0);
    const TeamPtr other = rank.team();
    const auto stream = new_stream();
    TestCase problem({TUTTI_ALLGATHER, 200'000}, rank.rank, rank.size, device_memory());
    {
      const TeamPtr team = rank.team();
      ASSERT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
      tutti_call_t call = problem.call();
      call.timeout = 0.5;
      EXPECT_EQ(tutti_call(team.get(), &call, kNoStream), TUTTI_ERROR_TIMEOUT);
    }
    for (const Form form : {Form::stream, Form::blocking}) solve(other, problem, form, *stream);
  });
}

}  // namespace
}  // namespace tutti::test
