// Memory as UCC's own tools get it, through functions that ucc.h does not declare, and its maps.
#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>

#include "handles.h"
#include "internal.h"

using namespace tutti::ucc;

namespace {

// Tutti allocates no managed memory, but a program that asks for some has CUDA's runtime.
template <class... Arguments>
ucc_status_t call_runtime(const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(RTLD_DEFAULT, name));
  if (!function) return UCC_ERR_NOT_SUPPORTED;
  return function(arguments...) == 0 ? UCC_OK : UCC_ERR_NO_RESOURCE;
}

ucc_status_t allocate(ucc_memory_type_t type, size_t bytes, void** data) {
  constexpr unsigned kAttachGlobal = 1;
  switch (type) {
    case UCC_MEMORY_TYPE_HOST: return (*data = std::malloc(bytes)) ? UCC_OK : UCC_ERR_NO_MEMORY;
    case UCC_MEMORY_TYPE_CUDA: return status_of(tutti_alloc(-1, bytes, data));
    case UCC_MEMORY_TYPE_CUDA_MANAGED:
      return call_runtime("cudaMallocManaged", data, bytes, kAttachGlobal);
    default: return UCC_ERR_NOT_SUPPORTED;
  }
}

}  // namespace

ucc_status_t ucc_mc_available(ucc_memory_type_t type) {
  if (type == UCC_MEMORY_TYPE_HOST) return UCC_OK;
  if (type != UCC_MEMORY_TYPE_CUDA && type != UCC_MEMORY_TYPE_CUDA_MANAGED)
    return UCC_ERR_NOT_FOUND;
  void* data = nullptr;
  const ucc_status_t status = allocate(UCC_MEMORY_TYPE_CUDA, 1, &data);
  tutti_free(data);
  return status == UCC_OK ? UCC_OK : UCC_ERR_NOT_FOUND;
}

ucc_status_t ucc_mc_alloc(Allocation** allocation, size_t bytes, ucc_memory_type_t type) {
  return guarded([&] {
    auto made = std::make_unique<Allocation>(Allocation{.type = type});
    const ucc_status_t status = allocate(type, std::max<size_t>(bytes, 1), &made->data);
    if (status == UCC_OK) *allocation = made.release();
    return status;
  });
}

ucc_status_t ucc_mc_free(Allocation* allocation) {
  const std::unique_ptr<Allocation> owned(allocation);
  if (owned->type == UCC_MEMORY_TYPE_CUDA) return status_of(tutti_free(owned->data));
  if (owned->type == UCC_MEMORY_TYPE_CUDA_MANAGED) return call_runtime("cudaFree", owned->data);
  std::free(owned->data);
  return UCC_OK;
}

ucc_status_t ucc_mc_memcpy(void* to, const void* from, size_t bytes, ucc_memory_type_t /*to_type*/,
                           ucc_memory_type_t /*from_type*/) {
  const tutti_piece_t piece{to, from, bytes};
  return status_of(tutti_copy(&piece, 1));
}

ucc_status_t ucc_mc_memset(void* data, int value, size_t bytes, ucc_memory_type_t type) {
  return guarded([&] {
    const std::vector<char> filled(bytes, static_cast<char>(value));
    return ucc_mc_memcpy(data, filled.data(), bytes, type, UCC_MEMORY_TYPE_HOST);
  });
}

#ifdef TUTTI_UCC_MAPS_MEMORY
// Calls run on any buffers, so a handle only says who owns it: an imported one is the caller's
// copy.
ucc_status_t ucc_mem_map(ucc_context_h /*context*/, ucc_mem_map_mode_t mode,
                         const ucc_mem_map_params_t* /*params*/, size_t* memh_size,
                         ucc_mem_map_mem_h* memh) {
  if (mode == UCC_MEM_MAP_MODE_IMPORT && *memh) {
    *static_cast<bool*>(*memh) = false;
    return UCC_OK;
  }
  if (mode != UCC_MEM_MAP_MODE_EXPORT) return UCC_ERR_NOT_SUPPORTED;
  *memh_size = sizeof(bool);
  *memh = new (std::nothrow) bool(true);
  return *memh ? UCC_OK : UCC_ERR_NO_MEMORY;
}

ucc_status_t ucc_mem_unmap(ucc_mem_map_mem_h* memh) {
  if (!memh || !*memh) return UCC_ERR_INVALID_PARAM;
  if (const auto* is_ours = static_cast<bool*>(*memh); *is_ours) {
    delete is_ours;
    *memh = nullptr;
  }
  return UCC_OK;
}
#endif
