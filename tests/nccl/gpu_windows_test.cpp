// The memory of the drop-in's windows, which the model of a GPU does not share between ranks.
#include "tests/gpu/cuda_device.h"
#include "tests/nccl/client.h"

namespace tutti::test {
namespace {

// The first round is small, since it may also start the real NCCL.
TEST_F(NcclDropIn, AWindowsMemoryGoesBackOnceAllRanksHaveDeregisteredAndFreedIt) {
  constexpr size_t kLarge = size_t{2} << 30;
  on_devices(2, [](Rank& rank) {
    const CommPtr comm = join_nccl(rank);
    size_t before = 0;
    for (const size_t bytes : {size_t{2} << 20, kLarge, kLarge}) {
      void* data = nullptr;
      ncclWindow_t window = nullptr;
      ASSERT_NCCL(ncclMemAlloc(&data, bytes));
      ASSERT_NCCL(ncclCommWindowRegister(comm.get(), data, bytes, &window, 0));
      if (rank.rank == 1) rank.meet();
      EXPECT_NCCL(ncclCommWindowDeregister(comm.get(), window));
      EXPECT_NCCL(ncclMemFree(data));
      if (rank.rank == 0) rank.meet();
      rank.meet();
      if (before == 0) before = free_gpu_memory();
      const auto is_back = [&] { return free_gpu_memory() + kLarge / 2 > before; };
      for (int waited = 0; !is_back() && waited < 2000; ++waited) sleep_ms(1);
      EXPECT_TRUE(is_back());
      rank.meet();
    }
  });
}

}  // namespace
}  // namespace tutti::test
