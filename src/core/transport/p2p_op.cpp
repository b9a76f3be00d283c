#include "core/transport/p2p_op.h"

#include <algorithm>
#include <tuple>

#include "core/fault/device_status.h"
#include "core/ops/args.h"
#include "support/vocabulary.h"

namespace tutti {

void P2pGroup::clear() {
  entries_.clear();
  uses_.clear();
  messages_.clear();
  ops_.clear();
  on_device_ = 0;
  device_data_ = nullptr;
  device_ = -1;
}

void P2pGroup::add(const tutti_call_t& call, const Rules& rules) {
  check_fields(call);
  if (call.peer < 0 || call.peer >= rules.size) {
    refuse("peer is {}, and the team has ranks 0 to {}", call.peer, rules.size - 1);
  }
  if (call.tag < 0) refuse("tag is negative ({})", call.tag);
  const bool sends = call.collective == TUTTI_SEND;
  const tutti_buffer_t& buffer = sends ? call.input : call.output;
  Message message{read_whole(sends ? "input" : "output", buffer), call.tag, buffer.type};

  const Place place =
      message.extent.bytes > 0 ? locate(buffer, buffer.data, rules.runtime) : Place{};
  message.on_device = place.kind > Place::pinned;
  if (place.ordinal >= 0 && device_ >= 0 && place.ordinal != device_) {
    refuse("one buffer is on GPU {} and one on GPU {}", device_, place.ordinal);
  }
  device_ = std::max(device_, place.ordinal);
  if (message.on_device) device_data_ = buffer.data;
  if (message.on_device && ++on_device_ > kMaxDeviceMessages) {
    refuse("a request holds at most {} messages on device memory", kMaxDeviceMessages);
  }
  uses_.push_back({message.extent, !sends, true});
  entries_.push_back({message, call.peer, sends, seconds_of(call.timeout, rules.timeout),
                      entries_.size(), message.on_device && !rules.mixes_memory});
}

// What is only read may be shared. So may the buffers of collectives, which run one after another.
void P2pGroup::check_overlap() {
  struct Reach {
    const std::byte* used = nullptr;
    const std::byte* written = nullptr;
  };
  Reach messages;
  Reach collectives;
  std::ranges::sort(uses_, {}, [](const BufferUse& each) { return each.extent.data; });
  for (const auto& [extent, is_written, is_message] : uses_) {
    if (extent.bytes == 0) continue;
    const auto meets = [first = extent.data, writes = is_written](const Reach& reach) {
      return first < (writes ? reach.used : reach.written);
    };
    if (is_message && meets(messages))
      refuse("recv: its output overlaps another message of the request");
    if (meets(is_message ? collectives : messages))
      refuse("a send or recv overlaps a collective of the same request, which runs beside it");
    Reach& own = is_message ? messages : collectives;
    own.used = std::max<const std::byte*>(own.used, extent.data + extent.bytes);
    if (is_written)
      own.written = std::max<const std::byte*>(own.written, extent.data + extent.bytes);
  }
}

// Gives each send to this rank itself, and its receive, neighbouring places on one route.
void P2pGroup::pair_up(int rank) {
  const auto own = std::ranges::partition(entries_, [&](const Entry& e) { return e.peer != rank; });
  std::ranges::sort(own, {}, [](const Entry& each) {
    return std::tuple(!each.sends, each.message.tag, each.place);
  });
  const size_t pairs = (own.size() + 1) / 2;
  for (size_t i = 0; i < pairs; ++i) {
    Entry& send = own[i];
    Entry& receive = own[own.size() / 2 + i];
    if (!send.sends || receive.sends || send.message.header() != receive.message.header()) {
      refuse(
          "a send to this rank itself needs a recv of the same tag, type and count in the same "
          "request, and the reverse");
    }
    send.device_route = receive.device_route = send.message.on_device || receive.message.on_device;
    send.place = 2 * i;
    receive.place = 2 * i + 1;
  }
  for (Entry& each : own) each.sends = true;
}

void P2pGroup::form_ops(Request& request, std::atomic<int>& pending, const Rules& rules) {
  if (uses_.size() > 1) check_overlap();
  pair_up(rules.rank);
  // Sends come first, so that they are under way before anything waits.
  const auto direction_of = [](const Entry& e) {
    return std::tuple(!e.sends, e.peer, e.device_route);
  };
  std::ranges::sort(entries_, {},
                    [&](const Entry& each) { return std::pair(direction_of(each), each.place); });
  for (const Entry& each : entries_) messages_.push_back(each.message);

  for (size_t first = 0, end = 0; first < entries_.size(); first = end) {
    const Entry& head = entries_[first];
    Label label{name_of(head.sends ? TUTTI_SEND : TUTTI_RECV), 0, head.timeout, head.message.tag};
    for (; end < entries_.size() && direction_of(entries_[end]) == direction_of(head); ++end) {
      label.timeout = std::min(label.timeout, entries_[end].timeout);
      if (entries_[end].message.tag != label.tag) label.tag = -1;
    }
    ops_.push_back({&request, &pending, head.peer, head.sends, head.device_route,
                    std::span(messages_).subspan(first, end - first), label});
  }
  label_ = {ops_.empty() ? "" : ops_.back().label.what};
  for (const Entry& each : entries_) label_.timeout += each.timeout;
}

}  // namespace tutti
