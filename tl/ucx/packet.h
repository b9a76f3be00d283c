// The headers of what Endpoints send each other.
#pragma once

#include "tl/ucx/worker.h"

namespace tutti::ucx {
template <class T>
Bytes bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

// Numbers count modulo 2^32.
struct PacketHeader {
  enum class Kind : uint16_t {
    frame,       // a piece of a message; `number` is its place among the link's frames
    credit,      // the frames taken so far have cost `number`
    receipt,     // the loans below `number` were pulled while their call went on
    withdrawal,  // the sender's team has failed, and wants its loans back
    question,    // how many frames has rank `number` got? The body is the asker's id
    answer,      // `number`, unless it is `last`: then the user is gone, and needs no more
  };
  Kind kind;
  uint16_t last = 0;  // of its message
  int32_t from;
  uint64_t to_id;
  uint32_t number;
  uint32_t call = 0;
  Header header{};
};
static_assert(sizeof(PacketHeader) <= Worker::kMaxHeadBytes);

// The same for a frame that is a whole message of a short, plain call. With UCX's headers and 8
// bytes of data it fills one cache line of shared memory, and with 64 it still travels inline.
struct [[gnu::packed]] ShortHeader {
  uint64_t to_id;
  uint32_t call;
  uint16_t from;
  uint16_t number;  // a window holds fewer than 2^15 frames
  uint16_t count;
  uint16_t collective : 5;
  uint16_t type : 6;
  uint16_t op : 5;

  static ShortHeader of(const PacketHeader& head) {
    const Signature& call = head.header.signature;
    return {head.to_id,
            head.call,
            static_cast<uint16_t>(head.from),
            static_cast<uint16_t>(head.number),
            static_cast<uint16_t>(call.count),
            call.collective,
            call.type,
            call.op};
  }
  static bool can_stand_for(const PacketHeader& head, size_t body_bytes) {
    return is_same(of(head).header(body_bytes), head.header);
  }

  Header header(size_t body_bytes) const {
    return {{.count = count,
             .collective = static_cast<uint8_t>(collective),
             .type = static_cast<uint8_t>(type),
             .op = static_cast<uint8_t>(op)},
            body_bytes};
  }
  // For a receiver that has got so many frames from this sender.
  PacketHeader in_full(uint32_t frames, size_t body_bytes) const {
    const uint32_t full_number = frames + static_cast<int16_t>(number - frames);
    return {PacketHeader::Kind::frame, 1, from, to_id, full_number, call, header(body_bytes)};
  }
};
static_assert(sizeof(ShortHeader) == 20);

}  // namespace tutti::ucx
