// The copy server's body. It also compiles for a CPU, where the tests run it.
#pragma once

#include "core/transport/copy_server.h"
#include "core/transport/epilogue_body.h"

namespace tutti {

// For all threads of a block. The addresses are aligned alike.
TUTTI_DEVICE void copy_across_pcie(std::byte* to, const std::byte* from, size_t bytes) {
  struct alignas(16) Vector {
    uint64_t low, high;
  };
  constexpr size_t kInFlight = 8;  // a thread's loads, as each takes a round trip
  const size_t thread = device::thread_index();
  const size_t threads = device::block_threads();
  const size_t odd = -reinterpret_cast<uintptr_t>(to) % CopyServer::kAlignment;
  const size_t head = odd < bytes ? odd : bytes;
  const size_t vectors = (bytes - head) / sizeof(Vector);
  const auto* const in = reinterpret_cast<const Vector*>(from + head);
  auto* const out = reinterpret_cast<Vector*>(to + head);
  for (size_t first = thread; first < vectors; first += kInFlight * threads) {
    Vector held[kInFlight]{};
    TUTTI_UNROLL
    for (size_t i = 0; i < kInFlight; ++i) {
      if (first + i * threads < vectors) held[i] = in[first + i * threads];
    }
    TUTTI_UNROLL
    for (size_t i = 0; i < kInFlight; ++i) {
      if (first + i * threads < vectors) out[first + i * threads] = held[i];
    }
  }
  for (size_t at = thread; at < head; at += threads) to[at] = from[at];
  for (size_t at = head + vectors * sizeof(Vector) + thread; at < bytes; at += threads)
    to[at] = from[at];
}

// For one thread. False if its block is to end. One that starts after a failure is never idle, so
// it cannot get an order for memory that the caller has had back.
TUTTI_DEVICE bool await_order(const CopyServer& server, CopyServer::Mailbox& mailbox) {
  using Mailbox = CopyServer::Mailbox;
  constexpr uint32_t kSpinsBetweenLooks = 64;
  const Mailbox::State idle = server.is_in_a_hurry ? Mailbox::idle_in_a_hurry : Mailbox::idle;
  for (uint32_t spins = 0; spins % kSpinsBetweenLooks != 0 || !is_aborted(*server.device_status);
       ++spins) {
    if (spins == 0) device::Signal(mailbox.state).post(idle);
    const uint64_t bytes = device::Signal(mailbox.bytes).read();
    if (bytes == Mailbox::kDismissal) store_shared(mailbox.bytes, 0);
    if (bytes != 0) return bytes != Mailbox::kDismissal;
    device::spin_pause();
  }
  device::Signal(mailbox.has_given_up).post(1);
  return false;
}

TUTTI_DEVICE void serve_copies(const CopyServer& server, uint32_t block) {
  CopyServer::Mailbox& mailbox = server.mailboxes[block];
  const bool leads = device::thread_index() == 0;
  while (device::sync_any(leads && await_order(server, mailbox))) {
    const uint64_t to = load_shared(mailbox.to);
    const uint64_t from = load_shared(mailbox.from);
    const uint64_t bytes = load_shared(mailbox.bytes);
    copy_across_pcie(std::bit_cast<std::byte*>(to), std::bit_cast<const std::byte*>(from), bytes);
    device::sync_block();
    if (leads) store_shared(mailbox.bytes, 0);
  }
}

}  // namespace tutti
