// Device memory of each rank that the others have mapped, for channels that know nothing of CUDA.
#include "tl/cuda/channel.h"
#include "tl/cuda/setup/mapped_buffers.h"

namespace tutti::cuda_tl {
namespace {

struct MappedMemory final : PeerMemory {
  explicit MappedMemory(const TeamView& team) : setup(team) {}

  GpuSetup setup;
  std::shared_ptr<void> own;  // it lasts for as long as a peer maps it
  std::optional<MappedBuffers> mapped;
};

}  // namespace

Task open_peer_memory(const TeamView& team, size_t bytes, std::unique_ptr<PeerMemory>& memory) {
  auto made = std::make_unique<MappedMemory>(team);
  std::vector<OobMessage> all;
  co_await made->setup.step("memory for its peers", all, [&] {
    made->own = team.device.runtime().allocate(team.device.gpu().ordinal(), bytes);
  });
  made->mapped.emplace(made->setup, Extent{static_cast<std::byte*>(made->own.get()), bytes});
  Addresses shifts{};
  co_await made->mapped->map(shifts);
  made->by_rank = made->mapped->peers;
  memory = std::move(made);
}

}  // namespace tutti::cuda_tl
