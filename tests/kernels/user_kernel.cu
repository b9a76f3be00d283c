#include "user_kernel.cuh"

namespace user {
namespace {

using namespace tutti::device;

// A window has one for each rank, and then the barrier's flags.
struct Slot {
  Packets packets;
  uint64_t plain;
  uint64_t partial_sum;
  uint64_t signal;
};

TUTTI_DEVICE void sum_three_ways(const Arguments& args) {
  Block::begin();
  const Peers peers{args.rank, args.size, args.windows};
  AbortCheck abort(args.abort_words);
  uint64_t epoch = *args.epoch;
  Barrier barrier(peers, peers.size * sizeof(Slot), epoch);
  const int thread = static_cast<int>(thread_index());
  Slot* const own = peers.at<Slot>(peers.rank);
  auto& received = shared<uint64_t[1024]>();
  if (abort.sync_failed()) return;

  if (thread < peers.size) {
    Slot& theirs = peers.at<Slot>(thread)[peers.rank];
    put(theirs.packets, packets_of(args.input));
    theirs.plain = args.input;
    Packets packets{};
    abort.wait(thread, [&] { return arrived(packets = peek(own[thread].packets)); });
    clear(own[thread].packets);
    received[thread] = word_of(packets);
  }
  if (!barrier.sync(abort)) return;

  // A running sum goes once around the ranks, from each rank to the next.
  uint64_t sums[3] = {0, 0, args.input};
  const int previous = (peers.rank + peers.size - 1) % peers.size;
  Slot* const next = peers.at<Slot>((peers.rank + 1) % peers.size);
  for (int step = 0; step < peers.size; ++step) {
    sums[0] += received[step];
    sums[1] += own[step].plain;
    if (step == 0) continue;
    if (thread == 1) next[step].partial_sum = sums[2];
    Signal(next[step].signal).block_post(epoch);
    if (!Signal(own[step].signal).block_wait(epoch, abort, previous)) return;
    sums[2] = own[step].partial_sum + args.input;
  }

  if (!barrier.sync(abort) || thread != 0) return;  // the slots are free for the next launch
  *args.epoch = epoch;
  for (int way = 0; way < 3; ++way) args.sums[way] = sums[way];
}

#ifdef __CUDACC__
__global__ void sum(Arguments args) { sum_three_ways(args); }
#else
void sum(const Arguments& args) { sum_three_ways(args); }
#endif

}  // namespace

size_t window_bytes(int size) { return size * sizeof(Slot) + Barrier::bytes(size); }
const void* sum_kernel() { return reinterpret_cast<const void*>(sum); }

}  // namespace user
