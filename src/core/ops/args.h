// A caller's description, checked and turned into an Exchange.
#pragma once

#include <tutti/tutti.h>

#include <cstdint>

#include "core/ops/exchange.h"
#include "memory/gpu.h"
#include "memory/input_scale.h"
#include "memory/norm.h"

namespace tutti {

// All that the choice of an algorithm depends on. It is the same on all ranks.
struct SelectionKey {
  tutti_collective_t collective{};
  tutti_memory_t memory{};
  uint64_t size = 0;                    // what the score map goes by
  std::optional<ReduceSpec> reduction;  // its scale does not count
  bool mixed = false;                   // host and device memory
  bool device_counts = false;
  bool fused = false;       // then its bits are not to depend on its size
  bool runs_ahead = false;  // see enqueue/run_ahead.h
};

inline bool is_in_place(const tutti_buffer_t& buffer) {
  return buffer.data == TUTTI_IN_PLACE;  // NOLINT(*-int-to-ptr)
}

// Of a buffer that may be null.
inline Extent extent_of(const void* data, size_t bytes) {
  return data ? Extent{static_cast<std::byte*>(const_cast<void*>(data)), bytes} : Extent{};
}

struct Call {
  SelectionKey key;  // `memory`, `mixed` and `runs_ahead` are settled at each start
  Exchange exchange;
  uint64_t bytes = 0;       // in the larger of this rank's buffers
  uint64_t longest = 0;     // of the exchange's extents, as the call was given
  bool takes_less = false;  // a receive may be longer than its send; set before the call is read
  // The start of the data in each buffer, where it has any to tell the memory kind by.
  const void* input = nullptr;
  const void* output = nullptr;
  // A fused call has one of these. Its exchange is the plain collective behind or ahead of that.
  std::optional<Widening> widening;
  std::optional<Norm> norm;
  std::optional<InputScale> input_scale;  // see scaled_call.h

  bool has_local_step() const { return key.fused || input_scale; }
  template <class Visit>
  void for_each_input(Visit visit) const {
    for (const Extent each : exchange.sends) visit(each);
    if (widening) visit(extent_of(widening->from, widening->count * 2));
    if (input_scale) visit(extent_of(input_scale->on_device, input_scale->element_bytes));
    if (!norm) return;
    visit(extent_of(norm->weight, norm->row_bytes));
    visit(extent_of(norm->residual, norm->rows * norm->row_bytes));
    visit(extent_of(norm->scale, sizeof(float)));
  }
  // As an Exchange's.
  template <class Visit>
  void for_each_output(int rank, Visit visit) const {
    exchange.for_each_output(rank, visit);
    if (norm)
      norm->for_each_output([&](std::byte* data, size_t bytes) { visit(Extent{data, bytes}); });
  }
};

// These five throw TUTTI_ERROR_ARGUMENT. The first checks what every call has.
void check_fields(const tutti_call_t& given);
// For the elements of this rank's block, which differ.
[[noreturn]] void refuse_counts(size_t input, size_t output);
// A buffer that is one block.
Extent read_whole(std::string_view name, const tutti_buffer_t& buffer);
// Fills `call`, reusing its storage. The second knows nothing of fused calls.
void read_call(const tutti_call_t& given, int rank, int size, Call& call);
void read_plain_call(const tutti_call_t& given, int rank, int size, Call& call);

// For the signature of a call that has been checked.
uint64_t digest_of(const tutti_call_t& given, int size);

// A timeout as the C API takes it, in seconds that may be infinite.
double seconds_of(double timeout, double fallback);

// Aligned so that it is returned in whole registers.
struct alignas(16) BufferAttrs {
  tutti_memory_t memory = TUTTI_MEMORY_DETECT;  // stays so where nothing tells
  int device = -1;                              // where a buffer is on a particular GPU
  bool mixed = false;                           // some is on a GPU, and some out of its reach
};

// By the hint, or else by asking about `data`.
Place locate(const tutti_buffer_t& buffer, const void* data, GpuRuntime& runtime);
BufferAttrs find_buffers(const tutti_call_t& given, const Call& call, GpuRuntime& runtime);
// Unless a hint tells, refuses a norm whose buffers are not where the call's `buffers` are.
void check_norm_memory(const tutti_call_t& given, BufferAttrs buffers, GpuRuntime& runtime);

}  // namespace tutti
