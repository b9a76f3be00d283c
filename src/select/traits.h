// What selection knows of transports and algorithms: their rows in the transports' tables.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "support/vocabulary.h"
#include "topo/layout.h"

namespace tutti {

// Says what speaks against running on this team, or "" where nothing does.
using SupportCheck = std::string (*)(const TeamFacts&);

inline std::string has_gpus(const TeamFacts& facts) {
  if (facts.gpus) return "";
  return facts.why_no_gpus.empty() ? "no GPU is in use" : facts.why_no_gpus;
}

// What an algorithm puts on the links between separate GPUs: see link_model.h.
class Fabric;
struct ModelledCall;
struct Estimate;
using Model = Estimate (*)(const Fabric&, const ModelledCall&);

struct AlgorithmTraits {
  std::string_view name;
  std::string_view aliases;  // further names for "@", joined by commas
  EnumSet collectives = 0;
  EnumSet memories = 0;
  // Its default ranges and scores, in the tune language. Outside them it runs only when named, or
  // when nothing else can.
  std::string_view tune;
  Model model = nullptr;          // on a node's separate GPUs, it takes the place of `tune`
  SupportCheck needs = nullptr;   // rules it out
  SupportCheck avoids = nullptr;  // withdraws its default ranges
  // It cannot run a call in which one rank may send another more than this.
  uint64_t max_bytes_per_rank = std::numeric_limits<uint64_t>::max();
  bool reproducible = true;  // its reductions reduce in rank order
  bool uses_peer_access = false;
  bool lacks_reductions = false;  // some types or ops go to the next candidate
  // In place of `max_bytes_per_rank`, where that depends on the number of ranks.
  uint64_t (*max_bytes_by_size)(int ranks) = nullptr;

  uint64_t max_bytes_on(int ranks) const {
    return max_bytes_by_size ? max_bytes_by_size(ranks) : max_bytes_per_rank;
  }
};

struct TransportTraits {
  std::string_view name;
  std::string_view ucc_name;  // what UCC calls it; "" where UCC has none
  std::string_view numbered;  // what "@0", "@1", ... mean, joined by commas; "auto" is the default
  SupportCheck needs = nullptr;
  std::vector<AlgorithmTraits> algorithms;
};

}  // namespace tutti
