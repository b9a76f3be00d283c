// Instantiates the kernels of fused calls: collectives with a norm, and the local steps.
#include "memory/input_scale.h"
#include "tl/cuda/algorithms/fused.h"
#include "tl/cuda/kernels.h"

namespace tutti::cuda_tl {
namespace {

template <tutti_type_t kType, class Kernel>
TUTTI_KERNEL tutti_with_norm(TUTTI_PARAMETER(KernelArgs) args, TUTTI_PARAMETER(TeamArgs) team,
                             TUTTI_PARAMETER(NormArgs) norm) {
  run_collective<Kernel, Sums<kType>>(Block::begin(args.first_block, args.blocks), team, args,
                                      NormExtents{{args}, norm});
}

template <tutti_type_t kType, class Values>
TUTTI_KERNEL tutti_local_norm(TUTTI_PARAMETER(NormArgs) norm) {
  wait_for_previous_kernel();
  for (size_t first = size_t{block_index()} * norm.batch_rows; first < norm.rows;
       first += size_t{grid_blocks()} * norm.batch_rows) {
    normalize<Element<kType>, Values>(norm, first, [&](size_t /*row*/, size_t at, uint32_t bytes) {
      return Values::template load<Space::user>(norm.sums + at, bytes);
    });
    sync_block();
  }
}

template <class T>
TUTTI_DEVICE void widen_vector(Vector narrow, std::byte* to, uint32_t count) {
  const auto values = std::bit_cast<Elements<T, 8>>(narrow);
  TUTTI_UNROLL
  for (uint32_t first = 0; first < 8; first += 4) {
    Elements<float, 4> wide;
    TUTTI_UNROLL
    for (uint32_t i = 0; i < 4; ++i)
      wide.each[i] = NormMath<float>::round(static_cast<float>(values.each[first + i]));
    if (first < count) {
      store_any<Space::scratch>(to + first * sizeof(float), std::bit_cast<Vector>(wide),
                                (count - first) * sizeof(float));
    }
  }
}

TUTTI_KERNEL tutti_widen(TUTTI_PARAMETER(Widening) call) {
  wait_for_previous_kernel();
  for (size_t first = (size_t{block_index()} * block_threads() + thread_index()) * 8;
       first < call.count; first += size_t{grid_blocks()} * block_threads() * 8) {
    const uint32_t count = clip(call.count, first, 8);
    const Vector narrow = load_any<Space::user>(call.from + first * 2, count * 2);
    std::byte* const to = call.to + first * sizeof(float);
    call.type == TUTTI_FLOAT16 ? widen_vector<Float16>(narrow, to, count)
                               : widen_vector<BFloat16>(narrow, to, count);
  }
}

// A block takes a vector for each of its threads at a time, all from one row.
TUTTI_KERNEL tutti_scale(TUTTI_PARAMETER(InputScale) step) {
  wait_for_previous_kernel();
  const uint64_t factor =
      step.on_device ? load_bytes(step.on_device, step.element_bytes) : step.factor;
  const size_t tiles = divide_up(step.row_bytes, size_t{block_threads()} * kVectorBytes);
  for (size_t tile = block_index(); tile < step.rows * tiles; tile += grid_blocks()) {
    const size_t row = tile / tiles;
    const size_t at = (tile % tiles * block_threads() + thread_index()) * kVectorBytes;
    const uint32_t bytes = clip(step.row_bytes, at, kVectorBytes);
    if (bytes == 0) continue;
    const Vector given = load_any<Space::user>(step.from + row * step.pitch + at, bytes);
    store_any<Space::scratch>(step.to + row * step.row_bytes + at,
                              scale_elements(step.type, given, factor), bytes);
  }
}

}  // namespace

const void* with_norm_kernel(const KernelArgs& args) {
  return with_norm_type(static_cast<tutti_type_t>(args.signature.type), [&]<class Type>(Type) {
    const auto instance = []<class Kernel>(Kernel) {
      return reinterpret_cast<const void*>(tutti_with_norm<Type::value, Kernel>);
    };
    return args.in_rounds ? NormKernels<true>::pick(args.variant, instance)
                          : NormKernels<false>::pick(args.variant, instance);
  });
}

const void* local_norm_kernel(tutti_type_t type, uint32_t piece_cells) {
  return with_norm_type(type, [&]<class Type>(Type) {
    return reinterpret_cast<const void*>(
        piece_cells == kNormCells      ? tutti_local_norm<Type::value, Piece<kNormCells>>
        : piece_cells == kMaxNormCells ? tutti_local_norm<Type::value, Piece<kMaxNormCells>>
                                       : tutti_local_norm<Type::value, AnyPiece>);
  });
}

const void* widening_kernel() { return reinterpret_cast<const void*>(tutti_widen); }
const void* scale_kernel() { return reinterpret_cast<const void*>(tutti_scale); }

std::set<const void*> fused_kernels() {
  std::set all{widening_kernel(), scale_kernel()};
  for (const tutti_type_t type : {TUTTI_FLOAT16, TUTTI_BFLOAT16, TUTTI_FLOAT32}) {
    for (const uint32_t cells : {1U, kNormCells, kMaxNormCells})
      all.insert(local_norm_kernel(type, cells));
    for (const bool in_rounds : {false, true}) {
      KernelArgs args{.signature = {.type = static_cast<uint8_t>(type)}, .in_rounds = in_rounds};
      for (; args.variant < kMaxVariants; ++args.variant) all.insert(with_norm_kernel(args));
    }
  }
  return all;
}

}  // namespace tutti::cuda_tl
