#include "tl/cuda/setup/mapped_buffers.h"

namespace tutti::cuda_tl {

MappedBuffers::~MappedBuffers() {
  const auto scope = setup_.context.enter();
  mappings_.clear();
}

OobMessage MappedBuffers::map_peers(std::span<const OobMessage> offers) {
  const int rank = setup_.team.info.rank;
  const GpuLayout& gpus = *setup_.team.info.facts.gpus;
  Addresses addresses{};
  peers.assign(setup_.team.info.size, nullptr);
  peers[rank] = own_.data;
  for (int peer = 0; peer < setup_.team.info.size; ++peer) {
    if (peer != rank && gpus.link(rank, peer).kind != LinkKind::none) {
      const auto offer = offers[peer].as<IpcHandle>();
      const Descriptor& descriptor = offer.how == Sharing::descriptor
                                         ? offers[peer].received_descriptor()
                                         : offers[peer].descriptor;
      try {
        mappings_.push_back(
            map_offer(offer, descriptor, setup_.context.device(),
                      gpus.placements[peer].process == gpus.placements[rank].process));
      } catch (const Error& error) {
        fail(error.status(),
             "{} (that of rank {}). Where Slurm hides the other ranks' GPUs, ask for them with "
             "--gpus-per-node in place of --gpus-per-task",
             error.what(), peer);
      }
      peers[peer] = mappings_.back().get();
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
  std::vector<OobMessage> all;
  co_await setup_.step("the peers' GPU memory", all, [&] { return map_peers(offers); });
  for (size_t peer = 0; peer < all.size(); ++peer) {
    shifts[peer] =
        all[peer].as<Addresses>()[setup_.team.info.rank] - reinterpret_cast<uintptr_t>(own_.data);
  }
}

Task MappedBuffers::unmap() {
  std::vector<OobMessage> all;
  co_await setup_.step("the end of sharing GPU memory", all, [&] { mappings_.clear(); });
}

}  // namespace tutti::cuda_tl
