#include "tl/nccl/calls.h"

#include <bit>

#include "core/transport/epilogue.h"

namespace tutti::nccl {
namespace {

constexpr std::string_view kAction = "take a call";

Type type_of(tutti_type_t type) {
  switch (type) {
    case TUTTI_INT8: return kInt8;
    case TUTTI_INT32: return kInt32;
    case TUTTI_UINT32: return kUint32;
    case TUTTI_INT64: return kInt64;
    case TUTTI_UINT64: return kUint64;
    case TUTTI_FLOAT16: return kFloat16;
    case TUTTI_BFLOAT16: return kBfloat16;
    case TUTTI_FLOAT32: return kFloat32;
    case TUTTI_FLOAT64: return kFloat64;
    default: return kUint8;
  }
}

Op op_of(tutti_op_t op) {
  switch (op) {
    case TUTTI_PROD: return kProd;
    case TUTTI_MIN: return kMin;
    case TUTTI_MAX: return kMax;
    case TUTTI_AVG: return kAvg;
    default: return kSum;
  }
}

// It may end as soon as its call is queued.
class Operation {
 public:
  Operation(const Handle& nccl, const ReduceSpec& reduction) : nccl_(nccl) {
    if (reduction.op != TUTTI_SCALED_SUM) {
      op_ = op_of(reduction.op);
      return;
    }
    double wide = reduction.scale;
    float single = narrow_scale(wide);
    void* const scale = reduction.type == TUTTI_FLOAT32 ? static_cast<void*>(&single) : &wide;
    nccl.check(nccl.library.create_scaled_sum(&op_, scale, type_of(reduction.type), kScalarOnHost,
                                              nccl.comm),
               "make a scaled sum");
  }
  Operation(Operation&&) = delete;
  ~Operation() {
    if (op_ > kAvg) nccl_.library.destroy_op(op_, nccl_.comm);
  }

  Op get() const { return op_; }

 private:
  const Handle& nccl_;
  Op op_ = kSum;
};

// `input` is where the bounds of the sends begin.
void queue_reduce_call(const Handle& nccl, const Exchange& exchange, const std::byte* input,
                       std::byte* output, tutti_stream_t stream) {
  auto [library, comm, rank, size] = nccl;
  const Type type = type_of(exchange.reduction->type);
  const size_t element = kTypeSizes[exchange.reduction->type];
  const size_t count = exchange.longest() / element;
  const Operation op(nccl, *exchange.reduction);
  switch (exchange.signature.collective) {
    case TUTTI_ALLREDUCE:
      return nccl.check(library.allreduce(input, output, count, type, op.get(), comm, stream),
                        kAction);
    case TUTTI_REDUCE:
      return nccl.check(library.reduce(input, output, count, type, op.get(),
                                       exchange.signature.root, comm, stream),
                        kAction);
    case TUTTI_REDUCE_SCATTER:
      return nccl.check(library.reduce_scatter(input, output, count, type, op.get(), comm, stream),
                        kAction);
    default: break;
  }
  const std::byte* const first = bounds(exchange.sends).data;
  nccl.group([&] {
    for (int root = 0; root < nccl.size; ++root) {
      const auto [data, bytes] = exchange.sends[root];
      if (bytes == 0) continue;
      nccl.check(nccl.library.reduce(input + (data - first), output, bytes / element, type,
                                     op.get(), root, nccl.comm, stream),
                 kAction);
    }
  });
}

// NCCL's kernels fault on an element that is not aligned, so such a buffer is copied.
void queue_reduction(const Handle& nccl, const Exchange& exchange, Scratch& scratch,
                     tutti_stream_t stream) {
  const Extent input = bounds(exchange.sends);
  const Extent output = exchange.receives[nccl.rank];
  const auto room_for = [&](Extent extent) {
    const bool aligned =
        reinterpret_cast<uintptr_t>(extent.data) % kTypeSizes[exchange.reduction->type] == 0;
    return aligned ? 0 : round_up(extent.bytes, kCacheLine);
  };
  const size_t input_room = room_for(input);
  const size_t output_room = room_for(output);
  std::byte* const room = scratch.reserve(input_room + output_room);
  std::byte* const from = input_room > 0 ? room : input.data;
  std::byte* const to = output_room > 0 ? room + input_room : output.data;
  if (from != input.data) scratch.gpu().copy(stream, from, input.data, input.bytes);
  queue_reduce_call(nccl, exchange, from, to, stream);
  if (to != output.data) scratch.gpu().copy(stream, output.data, to, output.bytes);
}

void queue_bcast(const Handle& nccl, const Exchange& exchange, int root, tutti_stream_t stream) {
  const auto [output, bytes] = exchange.receives[root];
  const std::byte* const input = root == nccl.rank ? exchange.sends[root].data : output;
  if (bytes == 0) return;
  nccl.check(nccl.library.bcast(input, output, bytes, kUint8, root, nccl.comm, stream), kAction);
}

void queue_collective(const Handle& nccl, const Exchange& exchange, Scratch& scratch,
                      tutti_stream_t stream) {
  const Library& library = nccl.library;
  const int collective = exchange.signature.collective;
  if (collective == TUTTI_BARRIER) {
    std::byte* const token = scratch.reserve(1);
    nccl.check(library.allreduce(token, token, 1, kUint8, kSum, nccl.comm, stream), kAction);
  } else if (exchange.longest() == 0) {
    return;
  } else if (exchange.reduction) {
    queue_reduction(nccl, exchange, scratch, stream);
  } else if (collective == TUTTI_ALLGATHER) {
    const auto [input, bytes] = exchange.sends[0];
    nccl.check(
        library.allgather(input, exchange.receives[0].data, bytes, kUint8, nccl.comm, stream),
        kAction);
  } else if (collective == TUTTI_BCAST) {
    queue_bcast(nccl, exchange, exchange.signature.root, stream);
  } else {
    nccl.group([&] {
      for (int root = 0; root < nccl.size; ++root) queue_bcast(nccl, exchange, root, stream);
    });
  }
}

// A receive would overwrite a send in the same place while that is still going out.
void queue_messages(const Handle& nccl, const Exchange& exchange, Scratch& scratch,
                    tutti_stream_t stream) {
  const auto is_overwritten = [&](int peer) {
    const Extent send = exchange.sends[peer];
    return peer != nccl.rank && send.bytes > 0 && send == exchange.receives[peer];
  };
  size_t set_aside = 0;
  for (int peer = 0; peer < nccl.size; ++peer) {
    if (is_overwritten(peer)) set_aside += exchange.sends[peer].bytes;
  }
  std::byte* next = scratch.reserve(set_aside);

  const Extent own = exchange.receives[nccl.rank];
  const std::byte* const own_input = exchange.sends[nccl.rank].data;
  if (own.bytes > 0 && own.data != own_input)
    scratch.gpu().copy(stream, own.data, own_input, own.bytes);
  // The group reaches the stream as it ends, and so behind these copies.
  const Library& library = nccl.library;
  nccl.group([&] {
    for (int peer = 0; peer < nccl.size; ++peer) {
      if (peer == nccl.rank) continue;
      Extent out = exchange.sends[peer];
      const Extent in = exchange.receives[peer];
      if (is_overwritten(peer)) {
        scratch.gpu().copy(stream, next, out.data, out.bytes);
        out.data = std::exchange(next, next + out.bytes);
      }
      if (out.bytes > 0)
        nccl.check(library.send(out.data, out.bytes, kUint8, peer, nccl.comm, stream), kAction);
      if (in.bytes > 0)
        nccl.check(library.receive(in.data, in.bytes, kUint8, peer, nccl.comm, stream), kAction);
    }
  });
}

// NCCL picks its algorithm by the size, and connects each one as it first picks it.
void warm_up_collectives(const Handle& nccl, Extent scratch, tutti_stream_t stream) {
  auto [library, comm, rank, size] = nccl;
  std::byte* const data = scratch.data;
  for (size_t bytes = scratch.bytes; bytes >= sizeof(float); bytes /= 4) {
    const size_t count = bytes / sizeof(float);
    const size_t block = std::max<size_t>(1, count / size);
    std::byte* const own = data + rank * block * sizeof(float);
    nccl.check(library.allreduce(data, data, count, kFloat32, kSum, comm, stream), "connect");
    nccl.check(library.allgather(own, data, block, kFloat32, comm, stream), "connect");
    nccl.check(library.reduce_scatter(data, own, block, kFloat32, kSum, comm, stream), "connect");
  }
  nccl.check(library.bcast(data, data, 1, kUint8, 0, comm, stream), "connect");
}

void warm_up_messages(const Handle& nccl, Extent scratch, tutti_stream_t stream) {
  const Library& library = nccl.library;
  // That of a CallCheck.
  nccl.check(library.allreduce(scratch.data, scratch.data, size_t{RankCheck::kWords} * nccl.size,
                               kUint64, kSum, nccl.comm, stream),
             "connect");
  nccl.group([&] {
    for (int peer = 0; peer < nccl.size; ++peer) {
      if (peer == nccl.rank) continue;
      nccl.check(library.send(scratch.data + nccl.rank, 1, kUint8, peer, nccl.comm, stream),
                 "connect");
      nccl.check(library.receive(scratch.data + peer, 1, kUint8, peer, nccl.comm, stream),
                 "connect");
    }
  });
}

}  // namespace

std::byte* Scratch::reserve(size_t bytes) {
  if (bytes > bytes_) {
    bytes = std::bit_ceil(std::max(bytes, 2 * kMiB));
    blocks_.push_back(team_.device.allocate_scratch(bytes));
    bytes_ = bytes;
  }
  return blocks_.empty() ? nullptr : static_cast<std::byte*>(blocks_.back().get());
}

const Method kByCollectives{queue_collective, {32 * kMiB, warm_up_collectives}};
const Method kByMessages{queue_messages,
                         {sizeof(uint64_t) * RankCheck::kWords * kMaxRanks, warm_up_messages}};

}  // namespace tutti::nccl
