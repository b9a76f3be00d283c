#include "tl/cuda/setup/mapped_buffers.h"

#include "tl/cuda/channel.h"

namespace tutti::cuda_tl {

MappedBuffers::~MappedBuffers() {
  const auto scope = setup_.context.enter();
  mappings_ = {};
}

void MappedBuffers::unmap(int peer) {
  const auto scope = setup_.context.enter();
  mappings_[peer].reset();
}

OobMessage MappedBuffers::map_peers(std::span<const OobMessage> offers) {
  const int rank = setup_.team.info.rank;
  const GpuLayout& gpus = *setup_.team.info.facts.gpus;
  Addresses addresses{};
  peers.assign(setup_.team.info.size, nullptr);
  peers[rank] = own_.data;
  for (int peer = 0; peer < setup_.team.info.size; ++peer) {
    if (peer != rank && gpus.maps(rank, peer)) {
      const auto offer = offers[peer].as<IpcHandle>();
      const Descriptor& descriptor = offer.how == Sharing::descriptor
                                         ? offers[peer].received_descriptor()
                                         : offers[peer].descriptor;
      try {
        mappings_[peer] = map_offer(offer, descriptor, setup_.context.device(),
                                    gpus.placements[peer].process == gpus.placements[rank].process);
      } catch (const Error& error) {
        fail(error.status(),
             "{} (that of rank {}). Where Slurm hides the other ranks' GPUs, ask for them with "
             "--gpus-per-node in place of --gpus-per-task",
             error.what(), setup_.team.oob.name_of(peer));
      }
      peers[peer] = mappings_[peer].get();
    }
    addresses[peer] = reinterpret_cast<uintptr_t>(peers[peer]);
  }
  return OobMessage::of(addresses);
}

Task MappedBuffers::map(Addresses& shifts) {
  std::vector<OobMessage> offers;
  co_await setup_.step("GPU memory", offers, [&] {
    Descriptor descriptor;
    OobMessage offered =
        OobMessage::of(offer_range(setup_.context.device(), own_.data, own_.bytes, descriptor));
    offered.descriptor = std::move(descriptor);
    return offered;
  });
  outlives_owners_ = std::ranges::all_of(offers, [](const OobMessage& each) {
    return each.as<IpcHandle>().how == Sharing::descriptor;
  });
  std::vector<OobMessage> all;
  co_await setup_.step("the peers' GPU memory", all, [&] { return map_peers(offers); });
  const auto own = reinterpret_cast<uintptr_t>(own_.data);
  for (size_t peer = 0; peer < all.size(); ++peer)
    shifts[peer] = all[peer].as<Addresses>()[setup_.team.info.rank] - own;
}

Task MappedBuffers::unmap() {
  std::vector<OobMessage> all;
  co_await setup_.step("the end of sharing GPU memory", all, [&] { mappings_ = {}; });
}

Task MappedBuffers::swap_farewells() {
  constexpr std::string_view kTopic = "the end of sharing its window";
  const TeamView& team = setup_.team;
  OobMessage nothing;
  for (int peer = 0; peer < team.info.size; ++peer) {
    if (peer == team.info.rank || team.oob.has_left(peer)) continue;
    co_await team.oob.give(peer, kTopic, nothing);
  }
  for (int peer = 0; peer < team.info.size; ++peer) {
    if (peer == team.info.rank) continue;
    co_await team.oob.accept(peer, kTopic, nothing);
  }
}

Task MappedBuffers::unmap_within(double seconds, bool& is_unused) {
  for (int peer = 0; peer < setup_.team.info.size; ++peer) unmap(peer);
  Branch farewells(swap_farewells());
  const auto end = Clock::now() + Seconds(seconds);
  co_await until(kOwnWork, [&] {
    farewells.advance();
    return farewells.done() || Clock::now() > end;
  });
  farewells.rethrow();
  is_unused = farewells.done();
}

// For channels that know nothing of CUDA.
Task open_peer_memory(const TeamView& team, size_t bytes, std::unique_ptr<PeerMemory>& memory) {
  struct MappedMemory final : PeerMemory {
    explicit MappedMemory(const TeamView& team) : setup(team) {}
    GpuSetup setup;
    std::shared_ptr<void> own;  // it lasts for as long as a peer maps it
    std::optional<MappedBuffers> mapped;
  };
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
