// A model of NCCL among threads. As the real one does, it matches calls by their order alone, has
// a send wait for its receive, and needs aligned elements.
#include <pthread.h>

#include <cmath>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "support/vocabulary.h"
#include "tests/device/model.h"
#include "tests/harness/ranks.h"

namespace tutti::test {
namespace {

using nccl::Comm;
using nccl::kSuccess;
using nccl::Op;
using nccl::Result;
using nccl::Type;

constexpr auto kFailure = static_cast<Result>(2);
constexpr tutti_type_t kTypes[] = {TUTTI_INT8,    TUTTI_UINT8,   TUTTI_INT32,   TUTTI_UINT32,
                                   TUTTI_INT64,   TUTTI_UINT64,  TUTTI_FLOAT16, TUTTI_FLOAT32,
                                   TUTTI_FLOAT64, TUTTI_BFLOAT16};

using Bytes = std::vector<std::byte>;

struct World {
  std::mutex mutex;
  std::atomic<int> arrived = 0;
  std::map<uint64_t, std::map<int, Bytes>> inputs;                // by call and rank
  std::map<std::pair<int, int>, std::deque<const void*>> offers;  // by sender and receiver
};

struct Member {
  std::shared_ptr<World> world;
  int rank;
  int size;
  bool blocks = !std::getenv("NCCL_COMM_BLOCKING");
  std::atomic<bool> aborted = false;
  std::set<std::pair<int, bool>> connected;
  double scale = 0;
  uint64_t calls = 0;               // that have run
  std::atomic<int> unfinished = 0;  // so many more questions about its state get "in progress"
};
using MemberPtr = std::shared_ptr<Member>;

const MemberPtr& member_of(Comm comm) { return *reinterpret_cast<MemberPtr*>(comm); }

bool is_warming_up() {
  char name[16] = {};
  pthread_getname_np(pthread_self(), name, sizeof name);
  return std::string_view(name) == "tutti-nccl";
}

// What a function gives that has launched something.
Result outcome(Member& member) {
  if (member.blocks) return kSuccess;
  EXPECT_EQ(member.unfinished.exchange(3), 0)
      << "NCCL refuses a call while the last is in progress";
  return nccl::kInProgress;
}

struct Transfer {
  MemberPtr member;
  void* data;
  size_t bytes;
  int peer;
  bool sends;
  tutti_stream_t stream;
};
thread_local std::vector<Transfer> grouped;
thread_local int group_depth = 0;

// The host may poll and write words in pinned memory while a GPU moves them.
void land(void* to, const void* from, size_t bytes) {
  const uintptr_t all = reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from) | bytes;
  if (bytes > 2 * sizeof(uint64_t) || all % sizeof(uint64_t) != 0)
    return void(std::memcpy(to, from, bytes));
  for (size_t i = 0; i < bytes / sizeof(uint64_t); ++i) {
    std::atomic_ref(static_cast<uint64_t*>(to)[i]) =
        std::atomic_ref(static_cast<uint64_t*>(const_cast<void*>(from))[i]).load();
  }
}

// A receive copies, and then withdraws the offer, which ends the send.
void run_transfers(const std::vector<Transfer>& all) {
  Member& member = *all.front().member;
  World& world = *member.world;
  std::deque<const Transfer*> receives;
  std::unique_lock lock(world.mutex);
  for (const Transfer& each : all) {
    each.sends ? world.offers[{member.rank, each.peer}].push_back(&each)
               : receives.push_back(&each);
  }
  const auto is_out = [&](const Transfer& each) {
    return each.sends && !world.offers[{member.rank, each.peer}].empty();
  };
  while (!member.aborted && (!receives.empty() || std::ranges::any_of(all, is_out))) {
    std::erase_if(receives, [&](const Transfer* each) {
      auto& offers = world.offers[{each->peer, member.rank}];
      if (offers.empty()) return false;
      const auto& sent = *static_cast<const Transfer*>(offers.front());
      land(each->data, sent.data, std::min(each->bytes, sent.bytes));
      offers.pop_front();
      return true;
    });
    lock.unlock();
    std::this_thread::yield();
    lock.lock();
  }
  for (int peer = 0; peer < member.size; ++peer) world.offers[{member.rank, peer}].clear();
}

Result end_group() {
  if (--group_depth > 0 || grouped.empty()) return kSuccess;
  tutti_stream_t stream = grouped.front().stream;
  const MemberPtr member = grouped.front().member;
  queue_work(stream, [all = std::exchange(grouped, {})] { run_transfers(all); });
  return outcome(*member);
}

Result transfer(const Transfer& one) {
  const bool connects = one.member->connected.emplace(one.peer, one.sends).second;
  EXPECT_TRUE(!connects || is_warming_up()) << "NCCL would wait for rank " << one.peer;
  ++group_depth;
  grouped.push_back(one);
  return end_group();
}

// `finish` gets every rank's input. The warm-up's calls, which are long, only meet.
Result meet(Comm comm, const void* input, size_t bytes, tutti_stream_t stream,
            const std::function<void(const std::vector<const std::byte*>&)>& finish,
            size_t expected = 0) {
  const bool only_meets = is_warming_up();
  queue_work(stream, [=, member = member_of(comm)] {
    World& world = *member->world;
    const auto* const data = static_cast<const std::byte*>(input);
    std::unique_lock lock(world.mutex);
    std::map<int, Bytes>& inputs = world.inputs[member->calls++];
    inputs[member->rank].assign(data, data + (only_meets ? 0 : bytes));
    while (std::ssize(inputs) < member->size) {
      if (member->aborted) return;
      lock.unlock();
      std::this_thread::yield();
      lock.lock();
    }
    lock.unlock();
    // Where the ranks' calls differ, each takes as much as it expects.
    std::vector<Bytes> copies;
    std::vector<const std::byte*> all;
    for (const auto& [rank, each] : inputs) {
      Bytes& copy = copies.emplace_back(each);
      copy.resize(std::max(copy.size(), only_meets ? 0 : std::max(bytes, expected)));
      all.push_back(copy.data());
    }
    if (!only_meets) finish(all);
  });
  return group_depth > 0 ? kSuccess : outcome(*member_of(comm));
}

// A 16-bit float with so many bits of mantissa. None of this arithmetic is Tutti's, or a fault in
// that would pass for NCCL's result.
template <int kMantissa>
struct Half {
  static constexpr int kLeastExponent = 2 - (1 << (14 - kMantissa));
  static constexpr int kInfinity = 0x7fff >> kMantissa << kMantissa;

  Half() = default;
  explicit Half(double value) {
    const double size = std::fabs(value);
    if (std::isfinite(value)) {
      const int exponent = std::max(std::ilogb(size), kLeastExponent);
      const auto mantissa =
          static_cast<int>(std::nearbyint(std::ldexp(size, kMantissa - exponent)));
      bits = std::min(((exponent - kLeastExponent) << kMantissa) + mantissa, kInfinity);
    } else {
      bits = std::isnan(value) ? 0x7fff : kInfinity;
    }
    if (std::signbit(value)) bits |= 0x8000;
  }
  explicit operator double() const {
    const int magnitude = bits & 0x7fff;
    const int above_least = std::max((magnitude >> kMantissa) - 1, 0);
    double size = std::ldexp(magnitude - (above_least << kMantissa),
                             above_least + kLeastExponent - kMantissa);
    if (magnitude >= kInfinity) size = magnitude == kInfinity ? INFINITY : NAN;
    return bits == magnitude ? size : -size;
  }

  uint16_t bits;
};

// One element. As in NCCL's rings, each step rounds to the type, and the order is not the ranks'.
template <class T>
void reduce_element(Op op, double scale, const std::vector<const std::byte*>& inputs, size_t at,
                    std::byte* output) {
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;  // integers wrap
  using Number = std::conditional_t<std::is_integral_v<T>, T, double>;
  T result{};
  for (size_t rank = inputs.size(); rank-- > 0;) {
    T next;
    std::memcpy(&next, inputs[rank] + at, sizeof next);
    if (op > nccl::kAvg) next = T(static_cast<double>(next) * scale);
    const auto a = Number(result);
    const auto b = Number(next);
    result = rank + 1 == inputs.size() ? next
             : op == nccl::kProd       ? T(Wide(a) * Wide(b))
             : op == nccl::kMax        ? T(std::max(a, b))
             : op == nccl::kMin        ? T(std::min(a, b))
                                       : T(Wide(a) + Wide(b));
  }
  if (op == nccl::kAvg) result = T(Number(result) / Number(inputs.size()));
  std::memcpy(output, &result, sizeof result);
}

constexpr decltype(&reduce_element<float>) kReducers[] = {
    reduce_element<int8_t>,   reduce_element<uint8_t>, reduce_element<int32_t>,
    reduce_element<uint32_t>, reduce_element<int64_t>, reduce_element<uint64_t>,
    reduce_element<Half<10>>, reduce_element<float>,   reduce_element<double>,
    reduce_element<Half<7>>};

// This rank takes block `block` of `blocks`, or nothing if that is -1.
Result reduce(const void* input, void* output, size_t count, Type type, Op op, int block,
              int blocks, Comm comm, tutti_stream_t stream) {
  const size_t element = kTypeSizes[kTypes[type]];
  EXPECT_EQ((reinterpret_cast<uintptr_t>(input) | reinterpret_cast<uintptr_t>(output)) % element,
            0);
  const double scale = member_of(comm)->scale;
  const size_t bytes = count * element;
  return meet(comm, input, bytes * blocks, stream, [=](const std::vector<const std::byte*>& all) {
    for (size_t at = 0; block >= 0 && at < bytes; at += element)
      kReducers[type](op, scale, all, block * bytes + at, static_cast<std::byte*>(output) + at);
  });
}

Result start(Comm* comm, int size, nccl::UniqueId id, int rank, nccl::Config* /*config*/) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<World>> worlds;
  if (nccl_faults.refuses_to_start == rank) return kFailure;
  std::unique_lock lock(mutex);
  std::shared_ptr<World> world = worlds[id.bytes].lock();
  if (!world) worlds[id.bytes] = world = std::make_shared<World>();
  lock.unlock();
  ++live_communicators;
  ++world->arrived;
  const auto faulty = [] { return nccl_faults.hangs || nccl_faults.refuses_to_start >= 0; };
  const bool doomed = faulty();
  while (doomed ? faulty() : world->arrived < size) sleep_ms(1);
  if (doomed) return --live_communicators, kFailure;
  *comm = reinterpret_cast<Comm>(new MemberPtr(new Member{world, rank, size}));
  return outcome(*member_of(*comm));
}

Result end(Comm comm) {
  member_of(comm)->aborted = true;
  delete &member_of(comm);
  --live_communicators;
  return kSuccess;
}

}  // namespace

nccl::Library model_nccl() {
  using Stream = tutti_stream_t;
  return {
      .version = nccl_faults.version,
      .error_string = [](Result /*result*/) { return "a modelled error"; },
      .last_error = [](Comm /*comm*/) { return ""; },
      .unique_id =
          [](nccl::UniqueId* id) {
            static std::atomic<int> made = 0;
            std::to_string(++made).copy(id->bytes, sizeof id->bytes);
            return kSuccess;
          },
      .init = start,
      .async_error =
          [](Comm comm, Result* error) {
            const bool lost = nccl_faults.loses_its_network == member_of(comm)->rank;
            *error = lost ? nccl::kRemoteError : kSuccess;
            std::atomic<int>& unfinished = member_of(comm)->unfinished;
            if (int left = unfinished; left > 0) {
              unfinished.compare_exchange_strong(left, left - 1);
              *error = nccl::kInProgress;
            }
            return kSuccess;
          },
      .destroy = end,
      .abort = end,
      .group_start = [] { return ++group_depth, kSuccess; },
      .group_end = end_group,
      .create_scaled_sum =
          [](Op* op, void* scale, Type type, int /*residence*/, Comm comm) {
            member_of(comm)->scale =
                type == nccl::kFloat64 ? *static_cast<double*>(scale) : *static_cast<float*>(scale);
            *op = static_cast<Op>(nccl::kAvg + 1);
            return kSuccess;
          },
      .destroy_op = [](Op /*op*/, Comm /*comm*/) { return kSuccess; },
      .allgather =
          [](const void* input, void* output, size_t count, Type type, Comm comm, Stream stream) {
            const size_t bytes = count * kTypeSizes[kTypes[type]];
            return meet(comm, input, bytes, stream, [=](const std::vector<const std::byte*>& all) {
              for (size_t rank = 0; rank < all.size(); ++rank)
                std::memcpy(static_cast<std::byte*>(output) + rank * bytes, all[rank], bytes);
            });
          },
      .allreduce =
          [](const void* input, void* output, size_t count, Type type, Op op, Comm comm,
             Stream stream) { return reduce(input, output, count, type, op, 0, 1, comm, stream); },
      .bcast =
          [](const void* input, void* output, size_t bytes, Type /*type*/, int root, Comm comm,
             Stream stream) {
            return meet(
                comm, input, member_of(comm)->rank == root ? bytes : 0, stream,
                [=](const std::vector<const std::byte*>& all) {
                  std::memcpy(output, all[root], bytes);
                },
                bytes);
          },
      .reduce =
          [](const void* input, void* output, size_t count, Type type, Op op, int root, Comm comm,
             Stream stream) {
            const int block = member_of(comm)->rank == root ? 0 : -1;
            return reduce(input, output, count, type, op, block, 1, comm, stream);
          },
      .reduce_scatter =
          [](const void* input, void* output, size_t count, Type type, Op op, Comm comm,
             Stream stream) {
            const Member& member = *member_of(comm);
            return reduce(input, output, count, type, op, member.rank, member.size, comm, stream);
          },
      .send =
          [](const void* data, size_t bytes, Type /*type*/, int peer, Comm comm, Stream stream) {
            return transfer({member_of(comm), const_cast<void*>(data), bytes, peer, true, stream});
          },
      .receive =
          [](void* data, size_t bytes, Type /*type*/, int peer, Comm comm, Stream stream) {
            return transfer({member_of(comm), data, bytes, peer, false, stream});
          }};
}

}  // namespace tutti::test
