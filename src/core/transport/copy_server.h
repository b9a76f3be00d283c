// A kernel that copies between a GPU and pinned memory as the proxy thread orders.
//
// That thread may not call CUDA, and copies that were queued beforehand would each need their slot
// known by then, and could fill the stream's queue. So a stream runs this kernel for a long send or
// receive, until it is dismissed or the team fails.
#pragma once

#include "core/fault/device_status.h"

namespace tutti {

// The kernel's parameter.
struct CopyServer {
  // They take orders one by one, and never wait for each other. So many fill a PCIe link.
  static constexpr int kBlocks = 4;
  // An order's two addresses are equal modulo this.
  static constexpr size_t kAlignment = 128;

  // A block's, in pinned memory. Each side clears the word that it has seen.
  struct Mailbox {
    enum State : uint64_t { busy, idle, idle_in_a_hurry };
    static constexpr uint64_t kDismissal = UINT64_MAX;

    alignas(kCacheLine) uint64_t state;  // `busy` also where there is no block
    uint64_t has_given_up;               // for good, as the team has failed
    alignas(kCacheLine) uint64_t bytes;  // written last
    uint64_t to;
    uint64_t from;
  };

  DeviceStatus* device_status;
  Mailbox* mailboxes;
  // Work that peers may be waiting for is behind it in the stream, so it must not wait for them.
  bool is_in_a_hurry;
};

}  // namespace tutti
