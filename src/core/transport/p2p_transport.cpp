#include "core/transport/p2p_transport.h"

namespace tutti {

Task Pair::swap(const OobMessage& mine, OobMessage& theirs) const {
  return team.oob.swap(peer, route, mine, theirs);
}

Gather Pair::gather() const {
  return [this](std::string_view /*step*/, const OobMessage& mine, std::vector<OobMessage>& all) {
    const bool lower = team.info.rank < peer;
    all.resize(2);
    all[lower ? 0 : 1].body = mine.body;
    return swap(mine, all[lower ? 1 : 0]);
  };
}

}  // namespace tutti
