// The ranks of a team, and their windows. A window is GPU memory that has the same layout on every
// rank, and that the others have mapped, as by tutti_register and tutti_peer_pointer.
#pragma once

#include <tutti/device/intrinsics.cuh>

namespace tutti::device {

struct Peers {
  int rank;
  int size;
  // `size` addresses on this GPU, by rank; null where there is no link. The table is quickest to
  // read in a __grid_constant__ parameter.
  void* const* windows;

  // Whether `index` is a rank, and not this one.
  TUTTI_DEVICE bool is_peer(int index) const { return index < size && index != rank; }
  TUTTI_DEVICE bool is_linked(int peer) const { return windows[peer] != nullptr; }

  // The T that lies `offset` bytes into the window of `owner`.
  template <class T>
  TUTTI_DEVICE T* at(int owner, size_t offset = 0) const {
    return reinterpret_cast<T*>(static_cast<std::byte*>(windows[owner]) + offset);
  }
};

}  // namespace tutti::device
