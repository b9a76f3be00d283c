// On a shared GPU, the ranks that wait in a call leave a late rank's own kernels room to start.
#include "tests/device/words.h"
#include "tests/gpu/cuda_device.h"
#include "tests/harness/mail.h"

namespace tutti::test {
namespace {

using GpuLateRank = DeviceTest;

constexpr double kTimeout = 3;

__global__ void __launch_bounds__(1024) take_an_sm() {}

int attribute(cudaDeviceAttr which) {
  int device = 0;
  int value = 0;
  must(cudaGetDevice(&device));
  must(cudaDeviceGetAttribute(&value, which, device));
  return value;
}

// As cuBLAS's matmuls: each block needs a whole SM and, where there are clusters, 8 in one GPC.
void launch_like_a_matmul(const Stream& stream) {
  const int bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  must(cudaFuncSetAttribute(take_an_sm, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
  cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {8, 1, 1};
  const cudaLaunchConfig_t config{
      dim3(128),       dim3(1024), static_cast<size_t>(bytes),
      stream.handle(), &cluster,   attribute(cudaDevAttrClusterLaunch) != 0 ? 1U : 0U};
  must(cudaLaunchKernelEx(&config, take_an_sm));
}

// Rank 0 comes to `calls` once the others have long been waiting in them.
void run_behind_a_late_matmul(Rank& rank, Stream& stream, const std::function<void()>& calls) {
  launch_like_a_matmul(stream);  // loads it
  stream.finish();
  rank.meet();
  if (rank.rank == 0) {
    sleep_ms(30);
    launch_like_a_matmul(stream);
    stream.finish();
  }
  calls();
  stream.finish();
}

TEST_F(GpuLateRank, ItsMatmulStartsWhileTheOthersWaitInACollective) {
  for (const int size : {4, 8}) {
    on_devices(size, [size](Rank& rank) {
      const auto stream = new_stream();
      const TeamPtr team = prepared(rank.team("nccl=0"));
      for (const size_t count : {4 << 10, 64 << 10, 4 << 20}) {
        const Words words(count, 1);
        const auto call = [&] { issue(team, words.call(TUTTI_ALLREDUCE, kTimeout), *stream); };
        run_behind_a_late_matmul(rank, *stream, call);
        run_behind_a_late_matmul(rank, *stream, stream->capture(call));
        ASSERT_EQ(words.values(), Words::Values{size * size}) << count;
      }
    });
  }
}

TEST_F(GpuLateRank, ItsMatmulStartsWhileTheOthersWaitInTwoTeams) {
  on_devices(8, [](Rank& rank) {
    const std::unique_ptr<Stream> streams[] = {new_stream(), new_stream()};
    const TeamPtr teams[] = {prepared(rank.team("nccl=0")), prepared(rank.team("nccl=0"))};
    const Words words[] = {{64 << 10, 1}, {64 << 10, 2}};
    run_behind_a_late_matmul(rank, *streams[0], [&] {
      for (const int i : {0, 1})
        issue(teams[i], words[i].call(TUTTI_ALLREDUCE, kTimeout), *streams[i]);
      streams[1]->finish();
    });
    EXPECT_EQ(words[0].values(), Words::Values{8});
    EXPECT_EQ(words[1].values(), Words::Values{16});
  });
}

TEST_F(GpuLateRank, ItsMatmulStartsWhileTheOthersWaitToSendAndReceive) {
  on_devices(8, [](Rank& rank) {
    const std::unique_ptr<Stream> streams[] = {new_stream(), new_stream()};
    const TeamPtr team = prepared(rank.team("nccl=0"));
    const Words sent(4 << 20, rank.rank);
    const Words received(4 << 20, 0);
    const auto swap_with = [&](int peer) {
      issue(team, sent.message(true, peer, kTimeout), *streams[0]);
      issue(team, received.message(false, peer, kTimeout), *streams[1]);
    };
    const auto swap_with_rank_0 = [&] {
      if (rank.rank > 0) swap_with(0);
      for (int peer = 1; rank.rank == 0 && peer < 8; ++peer) swap_with(peer);
      for (const auto& stream : streams) stream->finish();
    };
    swap_with_rank_0();  // connects the pairs
    received.fill(Words::kOnes);
    run_behind_a_late_matmul(rank, *streams[0], swap_with_rank_0);
    EXPECT_EQ(received.values(), Words::Values{rank.rank == 0 ? 7 : 0});
  });
}

// The graph of a collective holds the ungated blocks, so these messages go behind gates.
TEST_F(GpuLateRank, ItsMatmulStartsWhileTheOthersWaitForMessagesBesideAGraph) {
  on_devices(8, [](Rank& rank) {
    const auto stream = new_stream();
    const TeamPtr team = prepared(rank.team("nccl=0"));
    const Words summed(16 << 10, 1);
    const auto sum =
        stream->capture([&] { issue(team, summed.call(TUTTI_ALLREDUCE, kTimeout), *stream); });
    const int previous = (rank.rank + 7) % 8;
    for (const size_t count : {64 << 10, 4 << 20}) {
      const Words sent(count, rank.rank);
      const Words received(count, 0);
      const RequestPtr both = prepare_all(team, {sent.message(true, (rank.rank + 1) % 8, kTimeout),
                                                 received.message(false, previous, kTimeout)});
      const auto shift = [&] { ASSERT_OK(tutti_start(both.get(), stream->handle())); };
      shift();  // connects the pairs
      for (const auto& form : {std::function<void()>(shift), stream->capture(shift)}) {
        stream->finish();
        received.fill(Words::kOnes);
        run_behind_a_late_matmul(rank, *stream, form);
        ASSERT_EQ(received.values(), Words::Values{previous}) << count;
      }
    }
  });
}

}  // namespace
}  // namespace tutti::test
