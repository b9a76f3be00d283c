// The part of NCCL's ABI that Tutti uses, which has not changed since 2.17. The library is loaded
// at run time, so a build needs nothing of it.
#pragma once

#include <tutti/tutti.h>

#include <climits>
#include <string_view>

namespace tutti::nccl {

inline constexpr int kOldestVersion = 21800;

using Comm = struct OpaqueComm*;

enum Result : int { kSuccess = 0, kRemoteError = 6, kInProgress = 7 };
enum Op : int { kSum, kProd, kMax, kMin, kAvg };
enum Type : int {
  kInt8,
  kUint8,
  kInt32,
  kUint32,
  kInt64,
  kUint64,
  kFloat16,
  kFloat32,
  kFloat64,
  kBfloat16
};
inline constexpr int kScalarOnHost = 1;
inline constexpr int kEndKernelsFirst = 1;  // NCCL_SHRINK_ABORT

struct UniqueId {
  char bytes[128];
};

struct Config {
  size_t size = sizeof(Config);
  unsigned magic = 0xcafebeef;
  unsigned version = kOldestVersion;
  int blocking = 1;
  int cluster_size = INT_MIN;  // which leaves it to NCCL
  int min_blocks = INT_MIN;
  int max_blocks = INT_MIN;
  const char* net_name = nullptr;
};

struct Library {
  using Stream = tutti_stream_t;

  int version;
  const char* (*error_string)(Result);
  const char* (*last_error)(Comm);
  Result (*unique_id)(UniqueId*);
  Result (*init)(Comm*, int size, UniqueId, int rank, Config*);
  Result (*async_error)(Comm, Result*);
  Result (*destroy)(Comm);
  Result (*abort)(Comm);
  Result (*group_start)();
  Result (*group_end)();
  Result (*create_scaled_sum)(Op*, void* scale, Type, int residence, Comm);
  Result (*destroy_op)(Op, Comm);
  Result (*allgather)(const void*, void*, size_t, Type, Comm, Stream);
  Result (*allreduce)(const void*, void*, size_t, Type, Op, Comm, Stream);
  Result (*bcast)(const void*, void*, size_t, Type, int root, Comm, Stream);
  Result (*reduce)(const void*, void*, size_t, Type, Op, int root, Comm, Stream);
  Result (*reduce_scatter)(const void*, void*, size_t, Type, Op, Comm, Stream);
  Result (*send)(const void*, size_t, Type, int peer, Comm, Stream);
  Result (*receive)(void*, size_t, Type, int peer, Comm, Stream);
  // Null before 2.27.
  Result (*shrink)(Comm, int* excluded, int count, Comm* made, Config*, int flags);

  // Throws "NCCL cannot <action>: <its text>".
  void check(Result result, std::string_view action) const;
};

// In a capture, each rank's NCCL would register its buffers if their allocator allows. Where only
// one end of a link does, the call hangs or skips its copy. No field of the config turns that off,
// so a variable does while one of these lives, unless the user has set it.
class NoGraphRegistration {
 public:
  NoGraphRegistration();
  NoGraphRegistration(NoGraphRegistration&&) = delete;
  ~NoGraphRegistration();
};

// Throws where it is missing or too old. A copy that the program has loaded is the one found.
Library load_library(const char* name);

// Tests put a model in its place.
inline Library (*find_library)() = [] { return load_library("libnccl.so.2"); };

}  // namespace tutti::nccl
