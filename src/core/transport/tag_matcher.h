// Pairs the messages that come from one peer with the receives posted for it, as MPI does: each
// receive takes the oldest message with its tag. A message that no receive wants yet is set aside.
// Its RecvQueue calls it, under a lock.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <memory_resource>
#include <optional>

#include "core/transport/p2p_op.h"

namespace tutti {

struct PostedRecv;

// Its functions throw TUTTI_ERROR_MISMATCH where a tag fits and the count or type does not.
class TagMatcher {
 public:
  TagMatcher(int rank, int peer) : rank_(rank), peer_(peer) {}

  // True if its message had been set aside, and has now filled it.
  bool post(const Message& receive, PostedRecv& op);
  bool has_set_aside(int32_t tag) const { return unexpected_.contains(tag); }
  // Where the next message's bytes go.
  Message place_for(Header sent);
  // Once they are there. Gives the op of the receive that they have filled, or null.
  PostedRecv* finish();
  void clear();

 private:
  struct Receive {
    const Message* message;
    PostedRecv* op;
  };
  struct Unexpected {
    Header header;
    std::unique_ptr<std::byte[]> data;
  };

  std::optional<Receive> take_receive(int32_t tag);
  void compare(const Message& receive, const Header& sent) const;
  void fill(const Message& receive, const Unexpected& sent) const;

  int rank_;
  int peer_;
  std::pmr::unsynchronized_pool_resource memory_;
  // Messages mostly come in the order of their receives. So a receive is filed by its tag only once
  // a message has passed it, and all that are filed are older than all that are not.
  std::pmr::deque<Receive> posted_{&memory_};
  std::pmr::multimap<int32_t, Receive> passed_{&memory_};
  std::pmr::multimap<int32_t, Unexpected> unexpected_{&memory_};

  // The message under way is for one of these.
  PostedRecv* filling_ = nullptr;
  Unexpected arriving_;
};

}  // namespace tutti
