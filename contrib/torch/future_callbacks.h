// Whether a future has callbacks waiting, which PyTorch does not say.
#pragma once

#include <ATen/core/ivalue.h>

#include <mutex>

namespace tutti_torch {

inline bool has_callbacks(const c10::ivalue::Future& future);

// An explicit instantiation may name private members.
template <auto kMutex, auto kCallbacks>
struct FutureMembers {
  friend bool has_callbacks(const c10::ivalue::Future& future) {
    const std::scoped_lock lock(const_cast<c10::ivalue::Future&>(future).*kMutex);
    return !(future.*kCallbacks).empty();
  }
};
template struct FutureMembers<&c10::ivalue::Future::mutex_, &c10::ivalue::Future::callbacks_>;

}  // namespace tutti_torch
