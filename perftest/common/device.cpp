#include "common/device.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "common/cuda_device.h"
#include "common/errors.h"
#include "launcher_rank.h"

namespace tutti::perftest {
namespace {

class Host final : public Device {
 public:
  tutti_memory_t memory() const override { return TUTTI_MEMORY_HOST; }
  Gpu* gpu() override { return nullptr; }

  Allocation allocate(size_t bytes) override {
    void* data = nullptr;
    if (posix_memalign(&data, 4096, bytes) != 0) {
      throw Failure(fmt::format("cannot allocate {} bytes of host memory", bytes));
    }
    return {static_cast<std::byte*>(data), [](std::byte* owned) { std::free(owned); }};
  }

  void fill(Bytes bytes, Tile tile) override {
    for (size_t at = 0; at < bytes.size(); at += tile.size()) {
      std::memcpy(&bytes[at], tile.data(), std::min(tile.size(), bytes.size() - at));
    }
  }

  size_t first_difference(Bytes bytes, Tile tile) override {
    for (size_t at = 0; at < bytes.size(); at += tile.size()) {
      const Bytes piece = bytes.subspan(at, std::min(tile.size(), bytes.size() - at));
      if (std::memcmp(piece.data(), tile.data(), piece.size()) != 0) {
        return at + (std::ranges::mismatch(piece, tile).in1 - piece.begin());
      }
    }
    return bytes.size();
  }

  void read(Bytes bytes, void* to_host) override {
    std::memcpy(to_host, bytes.data(), bytes.size());
  }
};

}  // namespace

std::unique_ptr<Device> open_device(tutti_memory_t memory) {
  if (memory == TUTTI_MEMORY_HOST) return std::make_unique<Host>();
#ifdef TUTTI_WITH_CUDA
  return open_cuda_device(memory, launcher_local_rank());
#else
  throw UsageError("no usable GPU (this build has no CUDA), so only -m host can run");
#endif
}

void rewrite(Bytes bytes) {
  constexpr size_t kLine = 64;
  auto* const data = reinterpret_cast<volatile unsigned char*>(bytes.data());
  for (size_t at = 0; at < bytes.size(); at += kLine) data[at] = data[at];
}

Placement find_placement(World& world, Device& device) {
  if (!device.gpu()) return {.text = "none (host memory)"};
  const std::vector<GpuFacts> all = world.allgather(device.gpu()->facts());
  Placement placement{.mps = std::ranges::all_of(all, &GpuFacts::mps)};
  for (const GpuFacts& gpu : all) {
    const auto ranks = static_cast<int>(std::ranges::count(all, gpu.uuid, &GpuFacts::uuid));
    placement.ranks_on_a_gpu = std::max(placement.ranks_on_a_gpu, ranks);
  }
  placement.text = all.front().name.data();
  if (placement.shared()) {
    placement.text += fmt::format("; {} ranks share one GPU ({}), so these are not NVLink figures",
                                  placement.ranks_on_a_gpu, placement.mps ? "MPS" : "time-sliced");
  } else {
    placement.text += ", one for each rank";
  }
  return placement;
}

Allocation allocate_registrable(size_t bytes) {
  void* data = nullptr;
  check(tutti_alloc(-1, bytes, &data));
  return {static_cast<std::byte*>(data), [](std::byte* each) { tutti_free(each); }};
}

void register_buffer(tutti_team_t* team, Bytes buffer) {
  tutti_registration_t* registration = nullptr;
  check(tutti_register(team, buffer.data(), buffer.size(), &registration));
}

}  // namespace tutti::perftest
