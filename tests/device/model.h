// What the models of CUDA and of NCCL give each other, and the tests that only they can run.
#pragma once

#include <atomic>
#include <functional>
#include <string>

#include "tl/nccl/library.h"

namespace tutti::test {

void queue_work(tutti_stream_t stream, std::function<void()> work);

// While this is set, the copies that the library queues wait. Each is counted until it has ended.
inline std::atomic<bool> holds_copies = false;
inline std::atomic<int> held_copies = 0;
inline std::atomic<int> reached_copies = 0;  // of those, by their streams; it only grows

// A letter for each call that this thread has queued by `marked`, the stand-in for a kernel: "R" if
// it was to read the abort word, and else "-". Each epilogue adds an "e".
inline thread_local std::string abort_reads;

// The copy servers that have ended.
inline std::atomic<int> ended_copy_servers = 0;

// What the process has pinned now.
inline std::atomic<size_t> pinned_bytes = 0;

// Memory that is mapped from now on leads nowhere.
inline std::atomic<bool> loses_peer_writes = false;

// This thread's captures are of a conditional node's body.
inline thread_local bool captures_a_body = false;

nccl::Library model_nccl();

// A number is the rank in a communicator that it strikes. A start that waits fails once they clear.
struct NcclFaults {
  std::atomic<int> version = 23200;
  std::atomic<bool> hangs = false;
  std::atomic<int> refuses_to_start = -1;
  std::atomic<int> loses_its_network = -1;
};
inline NcclFaults nccl_faults;
inline std::atomic<int> live_communicators = 0;

}  // namespace tutti::test
