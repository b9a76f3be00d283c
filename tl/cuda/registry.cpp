#include "tl/cuda/registry.h"

#include <algorithm>

#include "tl/cuda/plan.h"

namespace tutti::cuda_tl {
namespace {

bool layout_allows_zero_copy(int rank, const Exchange& exchange, ZeroCopy how) {
  for (int peer = 0; peer < std::ssize(exchange.sends); ++peer) {
    const Extent send = exchange.sends[peer];
    if (exchange.reduction && !in_whole_vectors(send)) return false;
    // This rank would overwrite what the peer is reading. With `both`, it is the peer that writes.
    if (how != ZeroCopy::both && peer != rank && send.bytes > 0 && send == exchange.receives[peer])
      return false;
  }
  return true;
}

}  // namespace

size_t Registry::next_index() const {
  return std::find(buffers_.begin(), buffers_.end(), std::nullopt) - buffers_.begin();
}

void Registry::add(Extent buffer) {
  const size_t index = next_index();
  buffers_.resize(std::max(buffers_.size(), index + 1));
  buffers_[index] = buffer;
}

int Registry::find(Extent part) const {
  for (size_t index = 0; part.bytes > 0 && index < buffers_.size(); ++index) {
    const std::optional<Extent>& each = buffers_[index];
    if (each && part.data >= each->data && part.data + part.bytes <= each->data + each->bytes)
      return static_cast<int>(index);
  }
  return -1;
}

// A rank that has none of what the peers use has to guess what they do, and goes by its other
// buffer.
void Registry::look_up(int rank, const Exchange& exchange, KernelArgs& args) const {
  if (buffers_.empty() || args.zero_copy == ZeroCopy::never) return;
  if (!layout_allows_zero_copy(rank, exchange, args.zero_copy)) return;
  const int input = find(args.input);
  const int output = find(args.output);
  const bool writes = args.zero_copy != ZeroCopy::reads_inputs;
  const bool has_output = args.output.bytes > 0;
  const bool needs_input =
      args.zero_copy == ZeroCopy::both || (writes ? !has_output : args.input.bytes > 0);
  const bool needs_output = writes ? has_output : !needs_input;
  args.registered = (!needs_input || input >= 0) && (!needs_output || output >= 0);
  args.input_registration = std::max(input, 0);
  args.output_registration = std::max(output, 0);
}

}  // namespace tutti::cuda_tl
