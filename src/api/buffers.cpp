// Tutti's allocator, copies, and registration.
#include <map>
#include <thread>

#include "api/boundary.h"

using namespace tutti;

namespace {

using Allocations = Guarded<std::map<void*, std::shared_ptr<void>>>;

// Never freed: by the time of static destructors, CUDA may be gone.
Allocations::Access allocations() {
  static auto* const all = new Allocations;
  return all->lock();
}

// One thread at a time has it, so that its copies wait for no other's.
class Copier {
 public:
  void copy(const tutti_piece_t& piece) {
    GpuRuntime& runtime = *default_platform().runtime;
    const int ordinal =
        std::max(runtime.locate(piece.to).ordinal, runtime.locate(piece.from).ordinal);
    if (gpu_ && gpu_->ordinal() != ordinal) finish();
    if (ordinal < 0)
      return tutti::copy({static_cast<std::byte*>(piece.to), piece.bytes},
                         static_cast<const std::byte*>(piece.from));
    if (!gpu_ || gpu_->ordinal() != ordinal) gpu_ = runtime.open(ordinal);
    gpu_->copy(gpu_->stream(), piece.to, piece.from, piece.bytes);
  }

  void finish() {
    while (gpu_ && !gpu_->idle()) std::this_thread::yield();
  }

 private:
  std::unique_ptr<Gpu> gpu_;
};

}  // namespace

tutti_memory_t tutti_memory_of(const void* data) {
  switch (default_platform().runtime->locate(data).kind) {
    case Place::device: return TUTTI_MEMORY_CUDA;
    case Place::managed: return TUTTI_MEMORY_CUDA_MANAGED;
    default: return TUTTI_MEMORY_HOST;
  }
}

tutti_status_t tutti_copy(const tutti_piece_t* pieces, size_t count) {
  return guarded([&] {
    for (size_t i = 0; i < count; ++i) {
      const tutti_piece_t& piece = (&required(pieces, "pieces"))[i];
      if (piece.bytes > 0 && (!piece.to || !piece.from)) refuse("piece {} has a null address", i);
    }
    static auto* const idle = new Guarded<std::vector<Copier>>;  // never freed either
    Copier copier;
    if (const auto spares = idle->lock(); !spares->empty()) {
      copier = std::move(spares->back());
      spares->pop_back();
    }
    for (const tutti_piece_t& piece : std::span(pieces, count)) {
      if (piece.bytes > 0) copier.copy(piece);
    }
    copier.finish();
    idle->lock()->push_back(std::move(copier));
  });
}

tutti_status_t tutti_alloc(int32_t device, size_t bytes, void** data) {
  return guarded([&] {
    required(data, "data") = nullptr;
    if (device < -1) refuse("device is {}", device);
    if (bytes == 0 || bytes > SIZE_MAX / 2) refuse("bytes is {}", bytes);
    GpuRuntime& runtime = *default_platform().runtime;
    const auto memory = runtime.allocate(device < 0 ? runtime.current_ordinal() : device, bytes);
    allocations()->emplace(memory.get(), memory);
    *data = memory.get();
  });
}

tutti_status_t tutti_free(void* data) {
  return guarded([&] {
    if (data && allocations()->erase(data) == 0)
      refuse("data is not from tutti_alloc, or was freed before");
  });
}

tutti_status_t tutti_register(tutti_team_t* team, void* data, size_t bytes,
                              tutti_registration_t** registration) {
  return guarded([&] {
    required(registration, "registration") = nullptr;
    const TeamInUse in_use(team, TeamInUse::kNewWork);
    const auto request = in_use->enqueue().new_team_op(CollOp::Kind::share, TUTTI_MEMORY_CUDA);
    CollOp& coll = request->colls.front();
    coll.to_share = {&required(static_cast<std::byte*>(data), "data"), bytes};
    coll.buffers.device = default_platform().runtime->locate(data).ordinal;
    coll.registration = nullptr;
    in_use->enqueue().run(*request);
    *registration = reinterpret_cast<tutti_registration_t*>(coll.registration);
  });
}

tutti_status_t tutti_deregister(tutti_team_t* team, tutti_registration_t* registration) {
  return guarded([&] {
    const TeamInUse in_use(team, TeamInUse::kNewWork);
    const auto request = in_use->enqueue().new_team_op(CollOp::Kind::unshare);
    request->colls.front().registration = reinterpret_cast<Registration*>(registration);
    if (registration) in_use->enqueue().run(*request);
  });
}

tutti_status_t tutti_deregister_local(tutti_team_t* team, tutti_registration_t* registration) {
  return guarded([&] {
    const TeamInUse in_use(team, TeamInUse::kNewWork);
    if (registration)
      in_use->enqueue().unshare_locally(reinterpret_cast<Registration*>(registration));
  });
}

tutti_status_t tutti_device_team(const tutti_registration_t* registration,
                                 tutti_device_team_t* team) {
  return guarded([&] {
    const auto& shared =
        required(reinterpret_cast<const Registration*>(registration), "registration");
    if (shared.on_device.size == 0)
      fail(TUTTI_ERROR_UNSUPPORTED, "some of the team's GPUs have no peer access to each other");
    required(team, "team") = shared.on_device;
  });
}

void* tutti_peer_pointer(const tutti_registration_t* registration, int32_t rank) {
  const auto* shared = reinterpret_cast<const Registration*>(registration);
  return shared && rank >= 0 && rank < std::ssize(shared->peers) ? shared->peers[rank] : nullptr;
}
