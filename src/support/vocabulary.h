// Names and sizes of the public enumerations. Each table is indexed by its enumeration.
#pragma once

#include <tutti/tutti.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace tutti {

inline constexpr auto kCallNames = std::to_array<std::string_view>(
    {"allgather", "allgatherv", "allreduce", "alltoall", "alltoallv", "barrier", "bcast", "gather",
     "gatherv", "reduce", "reduce_scatter", "reduce_scatterv", "scatter", "scatterv", "send",
     "recv"});
inline constexpr size_t kCollectiveCount = TUTTI_SEND;
// A send and its receive take one route, so selection knows a receive as a send.
inline constexpr size_t kRoutedCalls = TUTTI_RECV;

inline constexpr auto kTypeNames = std::to_array<std::string_view>(
    {"uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float16",
     "bfloat16", "float32", "float64", "float8_e4m3", "float8_e5m2"});

inline constexpr std::array<uint8_t, kTypeNames.size()> kTypeSizes = {1, 1, 2, 2, 4, 4, 8,
                                                                      8, 2, 2, 4, 8, 1, 1};

inline constexpr auto kOpNames =
    std::to_array<std::string_view>({"sum", "prod", "min", "max", "avg", "land", "lor", "lxor",
                                     "band", "bor", "bxor", "scaled_sum"});

inline constexpr auto kMemoryNames =
    std::to_array<std::string_view>({"detect", "host", "cuda", "cuda_managed"});

// The table's entry, or "" for a value outside it.
template <size_t N>
constexpr std::string_view name_in(const std::array<std::string_view, N>& names, int32_t value) {
  return value >= 0 && static_cast<size_t>(value) < N ? names[value] : std::string_view{};
}

constexpr std::string_view name_of(tutti_collective_t x) { return name_in(kCallNames, x); }
constexpr std::string_view name_of(tutti_type_t x) { return name_in(kTypeNames, x); }
constexpr std::string_view name_of(tutti_op_t x) { return name_in(kOpNames, x); }
constexpr std::string_view name_of(tutti_memory_t x) { return name_in(kMemoryNames, x); }

// A set of enumerators, one bit each.
using EnumSet = uint32_t;

template <class... Enum>
constexpr EnumSet set_of(Enum... members) {
  return ((EnumSet{1} << members) | ...);
}

constexpr bool contains(EnumSet set, int32_t member) { return (set >> member & 1) != 0; }

inline constexpr EnumSet kAllCollectives = (EnumSet{1} << kCollectiveCount) - 1;
inline constexpr EnumSet kAllRouted = kAllCollectives | set_of(TUTTI_SEND);
inline constexpr EnumSet kMessages = set_of(TUTTI_SEND, TUTTI_RECV);
inline constexpr EnumSet kReductions =
    set_of(TUTTI_ALLREDUCE, TUTTI_REDUCE, TUTTI_REDUCE_SCATTER, TUTTI_REDUCE_SCATTERV);
// Those in which no rank knows how much the others exchange.
inline constexpr EnumSet kOpenEnded = set_of(TUTTI_ALLTOALLV, TUTTI_GATHERV, TUTTI_SCATTERV);
// Those with one vector, and no block for each rank.
inline constexpr EnumSet kOneVector = set_of(TUTTI_ALLREDUCE, TUTTI_BCAST, TUTTI_REDUCE);
// Those whose size, for the score map, counts a block for each rank.
inline constexpr EnumSet kSizedByAllBlocks =
    set_of(TUTTI_ALLGATHER, TUTTI_ALLTOALL, TUTTI_GATHER, TUTTI_SCATTER);
inline constexpr EnumSet kAllOps = (EnumSet{1} << kOpNames.size()) - 1;
inline constexpr EnumSet kHostMemory = set_of(TUTTI_MEMORY_HOST);
inline constexpr EnumSet kDeviceMemory = set_of(TUTTI_MEMORY_CUDA, TUTTI_MEMORY_CUDA_MANAGED);

// "512 B", "64 KiB": in the largest binary unit that divides it.
std::string format_bytes(uint64_t bytes);

}  // namespace tutti
