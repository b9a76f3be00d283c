// NCCL's allocator, registered buffers and windows.
//
// A window is registered twice. Tutti's registration makes collectives on it zero-copy. The real
// library's gives the handle, since the program's kernels may read the fields behind that.
#include <algorithm>

#include "gpu.h"
#include "group.h"
#include "real.h"

namespace tutti::drop_in {
namespace {

struct Memory {
  std::mutex mutex;
  std::map<const void*, std::pair<std::shared_ptr<void>, size_t>, std::greater<>> allocations;
  std::set<ncclWindow_t> own_windows;  // whose handles the real library does not know
};

Memory& memory() {
  static auto* const all = new Memory;  // by the time of static destructors, CUDA may be gone
  return *all;
}

// Null unless the range lies in one of ncclMemAlloc's.
std::shared_ptr<void> allocation_of(const void* data, size_t bytes) {
  const std::scoped_lock lock(memory().mutex);
  const auto found = memory().allocations.lower_bound(data);
  if (found == memory().allocations.end()) return nullptr;
  const auto& [allocation, size] = found->second;
  const size_t offset = static_cast<const char*>(data) - static_cast<char*>(allocation.get());
  return offset < size && bytes <= size - offset ? allocation : nullptr;
}

// Null where it cannot start, as for ranks that share a GPU. The device API then says why.
ncclComm_t real_if_possible(ncclComm& comm) try {
  return real_of(comm, Asked::by_all_ranks);
} catch (const Failure& failure) {
  log(Level::info, text("a window serves Tutti's collectives alone: ", failure.what()));
  return nullptr;
}

ncclWindow_t register_window(ncclComm& comm, void* data, size_t bytes, int flags) {
  Window window{.data = data, .allocation = allocation_of(data, bytes)};
  if (ncclComm_t real = real_if_possible(comm)) {
    ++comm.forwarded;
    finish_real(call_real("ncclCommWindowRegister", real, data, bytes, &window.handle, flags),
                real);
    if (!window.handle) return nullptr;  // which is how NCCL says that these GPUs have no windows
  }
  const auto all = allgather(comm.team, comm.device, window.allocation ? 1 : 0);
  if (std::ranges::count(all, 0) == 0) {
    const tutti_status_t status = tutti_register(comm.team, data, bytes, &window.registration);
    if (status != TUTTI_ERROR_UNSUPPORTED) check(status);
  }
  if (!window.registration) window.allocation.reset();
  const std::scoped_lock lock(comm.mutex, memory().mutex);
  Window& kept = comm.windows.emplace_back(std::move(window));
  if (!kept.handle)
    memory().own_windows.insert(kept.handle = reinterpret_cast<ncclWindow_t>(&kept));
  return kept.handle;
}

// Under the communicator's lock.
std::list<Window>::iterator find_window(ncclComm& comm, ncclWindow_t handle) {
  const auto found = std::ranges::find(comm.windows, handle, &Window::handle);
  if (found == comm.windows.end()) fail(ncclInvalidArgument, "win is no window of comm");
  return found;
}

}  // namespace

ncclWindow_t real_window(ncclWindow_t window) {
  const std::scoped_lock lock(memory().mutex);
  if (!memory().own_windows.contains(window)) return window;
  fail(ncclInvalidUsage, "this needs the real NCCL, which could not start for the window; ",
       "NCCL_DEBUG=INFO says why");
}

}  // namespace tutti::drop_in

using namespace tutti::drop_in;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, *-identifier-naming)
extern "C" {

ncclResult_t ncclMemAlloc(void** data, size_t bytes) {
  return guarded(__func__, [&] {
    required(data, "ptr") = nullptr;
    if (bytes == 0) return;
    if (tutti_alloc(gpu::current(), bytes, data) != TUTTI_OK)
      fail(ncclUnhandledCudaError, tutti_last_error());
    const std::scoped_lock lock(memory().mutex);
    memory().allocations[*data] = {std::shared_ptr<void>(*data, tutti_free), bytes};
  });
}

ncclResult_t ncclMemFree(void* data) {
  return guarded(__func__, [&] {
    const std::scoped_lock lock(memory().mutex);
    if (data && memory().allocations.erase(data) == 0)
      fail(ncclUnhandledCudaError, "ptr is not from ncclMemAlloc, or was freed before");
  });
}

// A hint, which NCCL too may ignore. Tutti's calls are zero-copy only where all ranks register.
ncclResult_t ncclCommRegister(ncclComm_t handle, void* data, size_t /*bytes*/, void** registered) {
  return guarded(__func__, [&] {
    ncclComm& comm = valid(handle);
    required(registered, "handle") = data;
    const std::scoped_lock lock(comm.mutex);
    if (data) comm.buffers.insert(data);
  });
}

ncclResult_t ncclCommDeregister(ncclComm_t handle, void* registered) {
  return guarded(__func__, [&] {
    ncclComm& comm = valid(handle);
    const std::scoped_lock lock(comm.mutex);
    if (registered && !comm.buffers.extract(registered))
      fail(ncclInvalidUsage, "handle is not registered with comm");
  });
}

ncclResult_t ncclCommWindowRegister(ncclComm_t handle, void* data, size_t bytes,
                                    ncclWindow_t* window, int flags) {
  return guarded_in_group(__func__, [&] {
    ncclComm& comm = ready(handle);
    required(window, "win") = nullptr;
    if (!data || bytes == 0) fail(ncclInvalidArgument, "buff is null or empty");
    return add_job(comm, [=, &comm] { *window = register_window(comm, data, bytes, flags); });
  });
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t handle, ncclWindow_t window) {
  return guarded(__func__, [&] {
    ncclComm& comm = valid(handle);
    if (!window || comm.phase == ncclComm::Phase::finalized) return;  // which has ended them all
    std::unique_lock lock(comm.mutex);
    const auto found = find_window(comm, window);
    const bool is_own = window == reinterpret_cast<ncclWindow_t>(&*found);
    const Window ended = std::move(*found);
    comm.windows.erase(found);
    lock.unlock();
    check(tutti_deregister_local(comm.team, ended.registration));
    if (is_own) {
      const std::scoped_lock again(memory().mutex);
      memory().own_windows.erase(window);
    } else if (ncclComm_t real = comm.real) {
      finish_real(call_real("ncclCommWindowDeregister", real, window), real);
    }
  });
}

ncclResult_t ncclWinGetUserPtr(ncclComm_t handle, ncclWindow_t window, void** data) {
  return guarded(__func__, [&] {
    ncclComm& comm = valid(handle);
    const std::scoped_lock lock(comm.mutex);
    required(data, "outUserPtr") = find_window(comm, window)->data;
  });
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name, *-identifier-naming)
