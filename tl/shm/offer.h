// What ranks tell each other in `direct`, and what it keeps from call to call.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <vector>

#include "core/ops/exchange.h"
#include "support/log.h"
#include "support/os.h"

namespace tutti::shm {

// Where a peer may read what this rank has for it.
struct Offer {
  int64_t process = 0;  // 0 where there is no offer
  uint64_t nonce = 0;   // tells its process from one of the same number in another namespace
  Offer* self = nullptr;
  Extent extent;

  bool operator==(const Offer&) const = default;
};

struct Offers {
  explicit Offers(int ranks) : made(ranks), received(ranks) {}

  int32_t process = getpid();
  uint64_t nonce = random_word();
  const Log* log = nullptr;  // on the one rank that speaks
  std::vector<Offer> made;
  std::vector<Offer> received;
  bool knows_peers = false;      // their numbers have been put to the proof
  bool read_has_failed = false;  // on any rank; the same on all
};

}  // namespace tutti::shm
