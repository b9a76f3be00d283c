// A kernel such as a user might write, which uses each primitive and nothing else of Tutti's.
#pragma once

#include <tutti/device.cuh>

namespace user {

struct Arguments {
  int rank;
  int size;
  void* const* windows;  // each of window_bytes(size), zeroed at first
  tutti::device::AbortWords abort_words;
  uint64_t* epoch;  // in device memory, 0 at first
  uint64_t input;
  // Three sums of all ranks' inputs, each got in another way. They stay as they are on failure.
  uint64_t* sums;
};

size_t window_bytes(int size);
// Takes an Arguments. It runs as one block, with a thread for each rank or more.
const void* sum_kernel();

}  // namespace user
