// Data that carries its own flag, as in NCCL's LL protocol, so it needs no fence and no barrier.
// The sender `put`s into a slot in the receiver's window. The receiver `peek`s until the packets
// have `arrived`, and then `clear`s the slot, so no flag can be stale or wrap.
#pragma once

#include <tutti/device/intrinsics.cuh>

namespace tutti::device {

// Two packets, each zero only while its slot is empty. Only 8 bytes are atomic on every link, so
// the receiver checks both.
struct alignas(16) Packets {
  uint64_t first;
  uint64_t second;

  TUTTI_DEVICE bool operator==(const Packets& other) const {
    return ((first ^ other.first) | (second ^ other.second)) == 0;
  }
};

// Any 8 bytes as two packets of four bytes and a flag, and back.
TUTTI_DEVICE Packets packets_of(uint64_t word) {
  constexpr uint64_t kFlag = uint64_t{1} << 32;
  return {kFlag | static_cast<uint32_t>(word), kFlag | word >> 32};
}
TUTTI_DEVICE uint64_t word_of(Packets packets) {
  return packets.second << 32 | static_cast<uint32_t>(packets.first);
}

// These two are one instruction, which PTX defines as two relaxed 64-bit accesses in either order.
TUTTI_DEVICE void put(Packets& slot, Packets value) {
#ifdef __CUDA_ARCH__
  asm volatile("st.relaxed.sys.global.v2.b64 [%0], {%1, %2};" ::"l"(&slot), "l"(value.first),
               "l"(value.second)
               : "memory");
#else
  SystemAtomic(slot.first).store(value.first, kRelaxed);
  SystemAtomic(slot.second).store(value.second, kRelaxed);
#endif
}

TUTTI_DEVICE Packets peek(Packets& slot) {
  Packets value;
#ifdef __CUDA_ARCH__
  asm volatile("ld.relaxed.sys.global.v2.b64 {%0, %1}, [%2];"
               : "=l"(value.first), "=l"(value.second)
               : "l"(&slot)
               : "memory");
#else
  value = {SystemAtomic(slot.first).load(kRelaxed), SystemAtomic(slot.second).load(kRelaxed)};
#endif
  return value;
}

TUTTI_DEVICE bool arrived(Packets value) { return value.first != 0 && value.second != 0; }
TUTTI_DEVICE void clear(Packets& slot) { put(slot, {}); }

}  // namespace tutti::device
