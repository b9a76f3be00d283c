#include "record/snapshot.h"

#include <tutti/tutti.h>

#include "support/json.h"

namespace tutti {
namespace {

constexpr std::string_view kSnapshotFormat = "tutti-snapshot";
constexpr int kSnapshotVersion = 1;

Json waits_to_json(const Waits& waits) {
  return Json::list_of(waits, [](const Waits::value_type& each) -> Json {
    return {{"id", each.first}, {"calls", each.second.calls}, {"ns", each.second.nanoseconds}};
  });
}

Waits read_waits(const Json& owner) {
  Waits waits;
  for (const Json& each : owner.list("waits"))
    waits[each.at("id").count()] = {each.at("calls").count(), each.at("ns").count()};
  return waits;
}

Json use_to_json(const AlgorithmUse& use) {
  return {{"collective", use.collective},
          {"algorithm", use.algorithm},
          {"calls", use.calls},
          {"bytes", use.bytes}};
}

Json snapshot_rank_to_json(const RankSnapshot& rank) {
  const auto member_to_json = [](const auto& each) -> Json {
    return {{"id", each.first}, {"rank", each.second.rank}, {"place", each.second.place}};
  };
  Json value = {{"team_id", rank.team_id},
                {"id", rank.id},
                {"rank", rank.rank},
                {"place", rank.place},
                {"name", rank.team.name},
                {"size", rank.team.size},
                {"seconds", rank.team.seconds},
                {"members", Json::list_of(rank.team.members, member_to_json)},
                {"uses", Json::list_of(rank.uses, use_to_json)},
                {"last_call", rank.last_call},
                {"failed", rank.failed ? 1 : 0}};
  for (const auto& [id, waits] : rank.team.waits) value.add("waits", waits_to_json(waits));
  if (const auto& wait = rank.held_up) {
    value.add("held_up", {{"call", wait->call},
                          {"peer", wait->peer},
                          {"place", wait->place},
                          {"seconds", wait->seconds}});
  }
  return value;
}

RankSnapshot read_snapshot_rank(const Json& value) {
  RankSnapshot rank;
  rank.team_id = value.at("team_id").count();
  rank.id = value.at("id").count();
  rank.rank = value.at("rank").number(0, TUTTI_MOST_RANKS);
  rank.place = value.at("place").text();
  rank.team.name = value.at("name").text();
  rank.team.size = value.at("size").number(1, TUTTI_MOST_RANKS);
  rank.team.seconds = value.at("seconds").real();
  for (const Json& each : value.list("members")) {
    TeamMember& member = rank.team.members[each.at("id").count()];
    member.rank = each.at("rank").number(0, TUTTI_MOST_RANKS);
    member.place = each.at("place").text();
  }
  rank.team.waits[rank.id] = read_waits(value);
  for (const Json& each : value.list("uses")) {
    AlgorithmUse& use = rank.uses.emplace_back();
    use.collective = each.at("collective").text();
    use.algorithm = each.at("algorithm").text();
    use.calls = each.at("calls").count();
    use.bytes = each.at("bytes").count();
  }
  rank.last_call = value.at("last_call").text();
  rank.failed = value.at("failed").count() != 0;
  if (const Json* given = value.find("held_up")) {
    HeldUp& wait = rank.held_up.emplace();
    wait.call = given->at("call").text();
    wait.peer = given->at("peer").number(-1, TUTTI_MOST_RANKS);
    wait.place = given->at("place").text();
    wait.seconds = given->at("seconds").real();
  }
  return rank;
}

}  // namespace

std::string to_json(const Snapshot& snapshot) {
  const auto job_rank_to_json = [](const auto& each) -> Json {
    return {{"id", each.first},
            {"total", each.second.total},
            {"waits", waits_to_json(each.second.waits)}};
  };
  const Json root = {{"format", kSnapshotFormat},
                     {"version", kSnapshotVersion},
                     {"program", snapshot.program},
                     {"taken_at", snapshot.taken_at},
                     {"ranks", Json::list_of(snapshot.ranks, snapshot_rank_to_json)},
                     {"job_ranks", Json::list_of(snapshot.job_ranks, job_rank_to_json)}};
  return root.dump();
}

Snapshot parse_snapshot(const std::string& text) {
  const Json root = Json::parse(text);
  root.expect_format(kSnapshotFormat, kSnapshotVersion);
  Snapshot snapshot;
  snapshot.program = root.at("program").text();
  snapshot.taken_at = root.at("taken_at").real();
  for (const Json& each : root.list("ranks")) snapshot.ranks.push_back(read_snapshot_rank(each));
  for (const Json& each : root.list("job_ranks")) {
    JobRankWaits& rank = snapshot.job_ranks[each.at("id").count()];
    rank.total = each.at("total").count();
    rank.waits = read_waits(each);
  }
  return snapshot;
}

}  // namespace tutti
