#include "core/ops/scaled_call.h"

#include "support/error.h"

namespace tutti {
namespace {

// Of a row. Every rank of an allreduce has an output for all of it.
size_t piece_bytes(const Call& call) {
  const InputScale& step = call.input_scale.value();
  return call.key.collective == TUTTI_ALLREDUCE
             ? std::max<size_t>(step.pitch, 1)
             : round_down(kScaleScratchBytes / step.rows, kCacheLine);
}

void read_factor(const tutti_call_t& given, BufferAttrs buffers, GpuRuntime& runtime,
                 InputScale& step) {
  const Place place = runtime.locate(given.input_scale);
  if ((given.flags & TUTTI_CALL_DEVICE_SCALE) == 0) {
    if (place.kind == Place::device)
      refuse("input_scale is on a GPU, which needs TUTTI_CALL_DEVICE_SCALE");
    std::memcpy(&step.factor, given.input_scale, step.element_bytes);
    return;
  }
  const bool is_elsewhere =
      place.ordinal >= 0 && buffers.device >= 0 && place.ordinal != buffers.device;
  if (buffers.memory == TUTTI_MEMORY_HOST || place.kind == Place::pageable || is_elsewhere)
    refuse("with TUTTI_CALL_DEVICE_SCALE, the buffers and input_scale are on the team's GPU");
  step.on_device = static_cast<const std::byte*>(given.input_scale);
}

}  // namespace

size_t read_input_scale(const tutti_call_t& given, int rank, BufferAttrs buffers,
                        GpuRuntime& runtime, Call& call) {
  constexpr size_t kMaxPieces = 65536;
  if (call.key.fused) refuse("input_scale takes no norm, and no output of another type");
  if (given.op != TUTTI_SUM) refuse("input_scale is for sum, and not {}", name_of(given.op));
  Exchange& exchange = call.exchange;
  const bool scatters = given.collective == TUTTI_REDUCE_SCATTER;
  const Extent first = exchange.sends[given.collective == TUTTI_REDUCE ? given.root : 0];
  const auto type = static_cast<tutti_type_t>(exchange.signature.type);
  InputScale& step = call.input_scale.emplace(
      InputScale{.from = first.data,
                 .to = scatters ? nullptr : exchange.receives[rank].data,
                 .row_bytes = first.bytes,
                 .rows = scatters ? exchange.sends.size() : 1,
                 .pitch = first.bytes,
                 .type = type,
                 .element_bytes = static_cast<uint32_t>(kTypeSizes[type])});
  read_factor(given, buffers, runtime, step);
  // The pieces of calls that differ in their count may be alike.
  exchange.signature.fusion = Fusion::input_scale;
  exchange.signature.digest = exchange.signature.count;
  const size_t pieces = std::max<size_t>(1, divide_up(first.bytes, piece_bytes(call)));
  if (pieces > kMaxPieces)
    refuse("with input_scale, input holds up to {}", format_bytes(kMaxPieces * kScaleScratchBytes));
  return pieces;
}

void keep_piece(Call& call, size_t index) {
  InputScale& step = call.input_scale.value();
  const size_t most = piece_bytes(call);
  const size_t at = index * most;
  for (Extent& each : call.exchange.sends) each = each.slice(at, most);
  for (Extent& each : call.exchange.receives) each = each.slice(at, most);
  step.from += at;
  if (step.to) step.to += at;
  step.row_bytes = std::min(most, step.pitch - at);
  call.key.size = call.key.size / step.pitch * step.row_bytes;
  call.bytes = step.rows * step.row_bytes;
  call.exchange.signature.count = step.row_bytes / step.element_bytes;
}

InputScale place_scaled_input(Call& call, std::byte* scratch) {
  InputScale step = call.input_scale.value();
  if (!step.to) step.to = scratch;
  for (size_t peer = 0; peer < call.exchange.sends.size(); ++peer) {
    Extent& send = call.exchange.sends[peer];
    if (send.bytes > 0) send.data = step.to + peer % step.rows * step.row_bytes;
  }
  return step;
}

}  // namespace tutti
