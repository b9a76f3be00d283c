#include "common/test_case.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "common/errors.h"

namespace tutti::perftest {
namespace {

// A page, so that buffers stay aligned and NCCL can register them.
constexpr size_t kGuardBytes = 4096;
constexpr int64_t kMaxBytes = int64_t{1} << 62;

Tile guard_tile() {
  static const std::vector<std::byte> tile(kGuardBytes, std::byte{0xa5});
  return tile;
}

size_t room_for(const CallSpec& spec, Side side, int32_t ranks) {
  const auto size = static_cast<int64_t>(tutti_type_size(spec.type));
  if (spec.count > kMaxBytes / size / ranks) {
    throw UsageError(fmt::format("the size of {} elements of {} on {} ranks overflows", spec.count,
                                 tutti_type_name(spec.type), ranks));
  }
  const size_t bytes = spec.count * size * side.blocks(ranks);
  return ((bytes + kGuardBytes - 1) / kGuardBytes + 2) * kGuardBytes;
}

const char* output_name(const CallSpec& spec) {
  return spec.collective->fused() ? "new residual" : "output";
}

}  // namespace

Workspace make_workspace(const std::vector<CallSpec>& specs, int32_t ranks,
                         const std::function<Allocation(size_t)>& allocate) {
  size_t input = 0;
  size_t output = 0;
  bool any_fused = false;
  for (const CallSpec& spec : specs) {
    input = std::max(input, room_for(spec, spec.collective->input, ranks));
    output = std::max(output, room_for(spec, spec.collective->output, ranks));
    any_fused |= spec.collective->fused();
  }
  Workspace workspace;
  workspace.input = {allocate(input), input};
  workspace.output = {allocate(output), output};
  if (any_fused) workspace.normalized = {allocate(output), output};
  return workspace;
}

std::vector<Bytes> Workspace::buffers() const {
  std::vector<Bytes> all;
  for (const Buffer* each : {&input, &output, &normalized}) {
    if (each->memory) all.emplace_back(each->memory.get(), each->bytes);
  }
  return all;
}

TestCase::TestCase(const CallSpec& spec, int32_t rank, int32_t ranks, Device& device,
                   Workspace& workspace)
    : spec_(spec),
      rank_(rank),
      ranks_(ranks),
      block_bytes_(spec.count * tutti_type_size(spec.type)),
      device_(device),
      workspace_(workspace),
      pattern_{.type = spec.type, .ranks = ranks + (spec.collective->fused() ? 1 : 0)},
      counts_(ranks, spec.count),
      displacements_(ranks),
      call_(tutti_call_of(spec.collective->id)) {
  const Collective& collective = *spec.collective;
  if (!collective.has_data()) {
    if (device.gpu()) call_.output.memory = TUTTI_MEMORY_CUDA;
    return;
  }
  for (int32_t peer = 0; peer < ranks; ++peer) displacements_[peer] = peer * spec.count;
  if (collective.reduces()) pattern_.op = call_.op = spec.op;
  if (collective.rooted()) call_.root = spec.root;
  if (collective.id == TUTTI_SEND) call_.peer = (rank + 1) % ranks;

  std::byte* input = claim(workspace.input, collective.input, "input");
  std::byte* output = claim(workspace.output, collective.output, output_name(spec));
  call_.input = describe(collective.input, input);
  call_.output = describe(collective.output, output);
  if (spec.in_place && input && output) {
    // The smaller buffer is this rank's block of the larger.
    const bool gathers = collective.output.blocks(2) > collective.input.blocks(2);
    const bool scatters = collective.output.blocks(2) < collective.input.blocks(2);
    if (scatters) {
      output = input + rank * block_bytes_;
      call_.output.data = TUTTI_IN_PLACE;
    } else {
      input = output + (gathers ? rank * block_bytes_ : 0);
      call_.input.data = TUTTI_IN_PLACE;
    }
  }
  list_blocks(input, output);
  if (!collective.fused()) return;
  const tutti_type_t type = collective.fusion == Fusion::fp8 ? TUTTI_FLOAT8_E4M3 : spec.type;
  const size_t bytes = spec.count * tutti_type_size(type);
  norm_.emplace(call_, spec.row_length, add_guards(workspace.normalized, bytes, "norm's output"),
                type, device);
}

// Null if this rank has no such buffer.
std::byte* TestCase::claim(const Workspace::Buffer& buffer, Side side, const char* name) {
  if (side.root_only && rank_ != spec_.root) return nullptr;
  return add_guards(buffer, side.blocks(ranks_) * block_bytes_, name).data();
}

// Returns what lies between the guards.
Bytes TestCase::add_guards(const Workspace::Buffer& buffer, size_t bytes, const char* name) {
  std::byte* const data = buffer.memory.get() + kGuardBytes;
  guards_.push_back({{buffer.memory.get(), kGuardBytes}, fmt::format("before the {}", name)});
  guards_.push_back({{data + bytes, kGuardBytes}, fmt::format("after the {}", name)});
  return {data, bytes};
}

tutti_buffer_t TestCase::describe(Side side, std::byte* data) const {
  tutti_buffer_t buffer{
      .data = data, .count = side.blocks(ranks_) * spec_.count, .type = spec_.type};
  if (spec_.collective->takes_counts && side.block_for_each_rank) {
    buffer.counts = counts_.data();
    buffer.displacements = displacements_.data();
  }
  // Other kinds are left for the library to detect, as most callers leave them.
  if (device_.memory() == TUTTI_MEMORY_CUDA_MANAGED) buffer.memory = TUTTI_MEMORY_CUDA_MANAGED;
  return buffer;
}

void TestCase::list_blocks(std::byte* input, std::byte* output) {
  const Collective& collective = *spec_.collective;
  if (input) {
    const Bytes bytes(input, collective.input.blocks(ranks_) * block_bytes_);
    inputs_.push_back({bytes, {rank_, 0}, 0});
  }
  if (!output) return;
  const int64_t position = collective.input.block_for_each_rank ? displacements_[rank_] : 0;
  for (int32_t block = 0; block < collective.output.blocks(ranks_); ++block) {
    Source source{block, position};
    if (collective.origin == Origin::root) source.rank = spec_.root;
    if (collective.origin == Origin::previous_rank) source.rank = previous_rank(rank_, ranks_);
    if (collective.origin == Origin::all_reduced) source.rank = Source::kReduced;
    const Bytes bytes(output + block * block_bytes_, block_bytes_);
    outputs_.push_back({bytes, source, displacements_[block]});
  }
}

bool TestCase::repeatable() const {
  const Collective& collective = *spec_.collective;
  const bool swaps = collective.input.block_for_each_rank && collective.output.block_for_each_rank;
  return !spec_.in_place || !(collective.reduces() || swaps);
}

void TestCase::load() {
  pattern_.pass = ++workspace_.passes;
  for (const Guard& guard : guards_) device_.fill(guard.bytes, guard_tile());
  for (const Block& block : outputs_) {
    // The opposite of the right answer, so that no byte is right by chance.
    std::vector<std::byte> poison = pattern_.tile(block.source, spec_.count);
    for (std::byte& byte : poison) byte = ~byte;
    device_.fill(block.bytes, poison);
  }
  // Last, since in place they lie within the output.
  for (const Block& block : inputs_) {
    device_.fill(block.bytes, pattern_.tile(block.source, call_.input.count));
  }
  if (norm_) norm_->load(pattern_, outputs_.front().source.position);
}

std::string TestCase::find_fault() const {
  for (const Block& block : outputs_) {
    if (std::string fault = find_fault(block, output_name(spec_)); !fault.empty()) return fault;
  }
  if (norm_) {
    std::string fault = norm_->find_fault(pattern_, outputs_.front().source.position);
    if (!fault.empty()) return fault;
  }
  for (const Guard& guard : guards_) {
    if (device_.first_difference(guard.bytes, guard_tile()) < guard.bytes.size()) {
      return fmt::format("the bytes {} were overwritten", guard.where);
    }
  }
  if (spec_.in_place || inputs_.empty()) return "";
  return find_fault(inputs_.front(), "input");
}

std::string TestCase::find_fault(const Block& block, const char* buffer) const {
  const size_t size = tutti_type_size(spec_.type);
  const std::vector<std::byte> tile =
      pattern_.tile(block.source, static_cast<int64_t>(block.bytes.size() / size));
  const size_t offset = device_.first_difference(block.bytes, tile);
  if (offset == block.bytes.size()) return "";
  const size_t index = offset / size;
  uint64_t found = 0;
  uint64_t expected = 0;
  device_.read(block.bytes.subspan(index * size, size), &found);
  std::memcpy(&expected, &tile[index * size % tile.size()], size);
  const bool poison = (found ^ expected) == ~uint64_t{0} >> (64 - 8 * size);
  return fmt::format("element {} of the {} is {:#x}, not {:#x}{}", block.first + index, buffer,
                     found, expected, poison ? " (it was never written)" : "");
}

}  // namespace tutti::perftest
