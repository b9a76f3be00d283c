// What the backend needs of Python itself.
#pragma once

#include <pybind11/pybind11.h>

#include <optional>
#include <string>

namespace tutti_torch {

inline bool is_python_thread() { return Py_IsInitialized() && PyGILState_GetThisThreadState(); }

// PyTorch calls some of a work's functions with the GIL, which a future's callback may need.
class WithoutGil {
 public:
  WithoutGil() {
    if (is_python_thread() && PyGILState_Check()) release_.emplace();
  }

 private:
  std::optional<pybind11::gil_scoped_release> release_;
};

// Whether this is the thread on which torch.distributed.checkpoint.async_save writes.
inline bool is_checkpoint_thread() {
  if (!is_python_thread()) return false;
  static thread_local const bool answer = [] {
    const pybind11::gil_scoped_acquire gil;
    const pybind11::object thread = pybind11::module_::import("threading").attr("current_thread")();
    return thread.attr("name").cast<std::string>().starts_with("AsyncCheckpointExecutor");
  }();
  return answer;
}

}  // namespace tutti_torch
