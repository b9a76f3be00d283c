#include "core/route/selector.h"

#include "core/route/shared_map.h"
#include "core/transport/team_topology.h"
#include "report/explain.h"
#include "topo/fabric.h"

namespace tutti {
namespace {

// Ranks that were far apart in a job's first step are seldom so in its later ones.
constexpr int kCallsAfterALateVote = 15;

// What a candidate that the map allows has to lack, if it cannot run the call.
std::string lack_of(const SelectionKey& key) {
  if (key.device_counts) return "counts in device memory";
  if (key.mixed || !key.reduction) return "a mix of host and device memory";
  return fmt::format("{} of {}", name_of(key.reduction->op), name_of(key.reduction->type));
}

}  // namespace

Selector::Selector(TeamState& team, Routes& routes)
    : team_(team),
      routes_(routes),
      gpus_sought_(team.info.facts.gpus.has_value()),
      map_(shared_map(team.info, team.info.facts)) {
  for (size_t each = 0; each < kCollectiveCount; ++each) {
    const auto collective = static_cast<tutti_collective_t>(each);
    if (first_candidate({collective, TUTTI_MEMORY_HOST})) on_host_ |= set_of(collective);
  }
}

void Selector::rebuild_map() { map_ = shared_map(team_.info, team_.info.facts, dropped_); }

void Selector::log_transports() const {
  const TeamInfo& info = team_.info;
  for (size_t i = 0; i < routes_.traits().size(); ++i) {
    const TransportTraits& each = routes_.traits()[i];
    std::string why = each.needs ? each.needs(info.facts) : "";
    if (i < info.tuning.transports.size() && !info.tuning.transports[i].left_out_by.empty())
      why = info.tuning.transports[i].left_out_by + " leaves it out";
    info.debug("transport {} {}{}", each.name,
               why.empty() ? "may be chosen" : "is not used: ", why);
  }
}

// A user who has tuned the call gets what was asked for.
bool Selector::has_stand_in(const SizeRange& range, const SelectionKey& key) {
  if (!range.decided_by.empty()) return false;
  for (const Candidate& each : range.viable) {
    const Route& route = routes_[each.id];
    if (route.is_costly || (key.reduction && !route.reductions.has(*key.reduction))) continue;
    // Host memory is no match for links, in a call that NCCL can run.
    const bool leaves_links = !key.device_counts && map_->fabric() &&
                              map_->fabric()->has_peer_access() &&
                              !route.algorithm->traits.uses_peer_access;
    return route.algorithm->is_kernel && each.score > 0 && !leaves_links;
  }
  return false;
}

Selector::Choice Selector::choose(const SelectionKey& key, bool defers_all) {
  if (key.memory != TUTTI_MEMORY_HOST && !team_.info.facts.gpus) return {};
  const SizeRange& range = map_->find(key.collective, key.memory, key.size);
  Route* deferred = nullptr;
  Route* last = nullptr;
  for (const Candidate& each : range.viable) {
    Route& route = routes_[each.id];
    if (key.reduction && !route.reductions.has(*key.reduction)) continue;
    if (key.fused && !route.algorithm->traits.reproducible) continue;
    if (key.runs_ahead && !route.algorithm->run_ahead) continue;
    if (route.comes_last) {
      if (!last && !key.device_counts && !key.mixed) last = &route;
      continue;
    }
    // It reads no counts in device memory, so there the stand-in stays for good.
    const bool yields = route.is_costly && (route.is_deferred || defers_all || key.device_counts);
    if (yields && has_stand_in(range, key)) {
      if (!deferred && !key.device_counts && !key.mixed) deferred = &route;
      continue;
    }
    if (key.device_counts && !route.algorithm->reads_device_counts) return {};
    if (!key.mixed || route.algorithm->mixes_memory) return {&route, deferred};
  }
  if (last || (!key.fused && !key.runs_ahead)) return {last};
  // The team has only algorithms whose bits may depend on the size, or that wait for all ranks.
  SelectionKey plain = key;
  plain.fused = plain.runs_ahead = false;
  return choose(plain, defers_all);
}

Route* Selector::find(const SelectionKey& key) {
  Route* route = first_candidate(key);
  return route && route->channel ? route : nullptr;
}

Route* Selector::find_unless_vote_is_due(const SelectionKey& key) {
  const auto [route, deferred] = choose(key);
  return route && route->channel && !(deferred && vote_.is_open()) ? route : nullptr;
}

Task Selector::vote_on(SelectionKey key, const std::function<bool()>& drained, double timeout) {
  if (calls_before_vote_ > 0) {
    --calls_before_vote_;
    co_return;
  }
  const Choice choice = choose(key);
  StartVote::Outcome outcome{};
  co_await vote_.hold(drained, timeout, outcome);
  if (outcome == StartVote::Outcome::carried) {
    for (Route& each : routes_.all())
      each.is_deferred &= each.algorithm->open != choice.deferred->algorithm->open;
  } else if (outcome == StartVote::Outcome::late) {
    calls_before_vote_ = kCallsAfterALateVote;
    tell(team_.info, fmt::format("the ranks came to {} too far apart to start {}, and use {} {}",
                                 name_of(key.collective), choice.deferred->name, choice.route->name,
                                 vote_.is_open() ? "for now" : "from now on"));
  }
}

// Its replays will not ask what runs the call, and a peer may match them with calls of any form.
void Selector::note_capture(const SelectionKey& key) {
  has_graph_ = true;
  if (!vote_is_due(key)) return;
  const Choice choice = choose(key);
  vote_.veto();
  tell(team_.info,
       fmt::format("a graph holds {} before {} has started, so the team goes on with {}; to start "
                   "it, make the call once before the capture",
                   name_of(key.collective), choice.deferred->name, choice.route->name));
}

Task Selector::open(Route& route) {
  std::unique_ptr<Channel> channel;
  std::optional<std::string> failure;
  bool for_now = false;
  const Clock::time_point began = Clock::now();
  team_.info.debug("setting up {}", route.name);
  try {
    co_await route.algorithm->open(team_.view, channel);
  } catch (const PutOff& why) {
    failure = why.what();
    for_now = true;
  } catch (const SetUpFailed& failed) {
    failure = fmt::format("set-up failed on {}", failed.what());
  }
  const Transport& transport = team_.info.platform.transports[route.id.transport];
  const bool drops_all = failure && transport.fails_as_one;
  for (Route& each : routes_.all()) {
    const bool goes_too = drops_all && each.id.transport == route.id.transport && !each.channel;
    if (each.algorithm->open != route.algorithm->open && !goes_too) continue;
    if (failure) dropped_.push_back({each.id, *failure});
    if (for_now) put_off_.push_back(each.id);
    each.channel = failure ? nullptr : channel.get();
    if (each.channel) each.reductions = each.reductions & channel->reductions();
  }
  if (!failure) {
    team_.info.debug("{} is set up, after {:.1f} ms", route.name,
                     1e3 * Seconds(Clock::now() - began).count());
    routes_.adopt(std::move(channel));
    co_return;
  }
  if (team_.device.is_attached() && !CompletionEvent::gpu_is_quiet(team_.device.gpu().ordinal()))
    routes_.keep_half_open(std::move(channel));
  team_.info.debug("{} is disabled: {}", route.name, *failure);
  rebuild_map();
  if (team_.info.rank == 0) {
    const std::string where = team_.info.whole == &team_.info ? "" : " of " + team_.info.name;
    team_.info.log.warn_once(
        fmt::format("{} is disabled on all ranks{}: {}", route.name, where, *failure));
  }
}

Task Selector::seek_gpus(int ordinal) {
  if (std::exchange(gpus_sought_, true)) co_return;
  co_await discover_gpus(team_, ordinal);
  rebuild_map();
  if (team_.info.rank == 0) team_.info.log.write(LogLevel::info, describe(team_.info.facts));
  log_transports();
  check_tune_file(team_, /*gpus_sought=*/true);
}

Task Selector::set_up(SelectionKey key, int ordinal) {
  if (key.memory != TUTTI_MEMORY_HOST) {
    co_await seek_gpus(ordinal);
  }
  // Where nothing else can run it, what was put off is all that is left to try.
  for (const bool may_put_off : {true, false}) {
    team_.info.may_put_off = may_put_off;
    for (Route* route = first_candidate(key); route && !route->channel;
         route = first_candidate(key)) {
      co_await open(*route);
    }
    if (first_candidate(key)) break;
    co_await spare_graphs();
    if (!restore_put_off(&key)) break;
  }
}

// A graph replays the choice that it was captured with, and a peer may match it with a new call.
Task Selector::spare_graphs() {
  if (put_off_.empty()) co_return;
  const OobMessage mine = OobMessage::of(has_graph_);
  std::vector<OobMessage> all;
  co_await team_.oob.gather("its graphs", mine, all);
  if (std::ranges::none_of(all, &OobMessage::as<bool>)) co_return;
  for (const AlgorithmId id : put_off_) routes_[id].comes_last = true;
}

bool Selector::restore_put_off(const SelectionKey* needed_for) {
  if (put_off_.empty()) return false;
  std::vector<Dropped> before = dropped_;
  std::erase_if(dropped_,
                [&](const Dropped& each) { return std::ranges::count(put_off_, each.id) > 0; });
  rebuild_map();
  if (needed_for && !first_candidate(*needed_for)) {
    dropped_ = std::move(before);
    rebuild_map();
    return false;
  }
  put_off_.clear();
  return true;
}

Task Selector::set_up_sizes(SelectionKey& key, int ordinal, bool& met) {
  met = true;
  // Set-up replaces the map, so each range is looked up afresh.
  SelectionKey each = key;
  each.size = 0;
  do {
    co_await set_up(each, ordinal);
    if (!find(each) && std::exchange(met, false)) key = each;
    has_deferred_ |= choose(each).deferred != nullptr;
    each.size = map_->find(each.collective, each.memory, each.size).last + 1;
  } while (each.size != 0);
}

bool Selector::treats_reductions_alike(const SelectionKey& key) {
  const auto has_all = [&](const Candidate& each) {
    return routes_[each.id].reductions.ops == kAllReductions.ops;
  };
  for (uint64_t size = 0;;) {
    const SizeRange& range = map_->find(key.collective, key.memory, size);
    if (!std::ranges::all_of(range.viable, has_all)) return false;
    size = range.last + 1;
    if (size == 0) return true;
  }
}

Task Selector::set_up_all(tutti_memory_t memory, int ordinal) {
  const std::vector<ReduceSpec> reductions = kAllReductions.list();
  for (size_t collective = 0; collective < kCollectiveCount; ++collective) {
    SelectionKey key{static_cast<tutti_collective_t>(collective), memory};
    const bool reduces = contains(kReductions, key.collective);
    for (size_t i = 0; i < (reduces ? reductions.size() : 1); ++i) {
      if (reduces) key.reduction = reductions[i];
      bool met = false;
      co_await set_up_sizes(key, ordinal, met);
      if (reduces && i == 0 && treats_reductions_alike(key)) break;
    }
    // What runs a fused call has every type and op, or else shares its channel with one that does.
    if (key.collective != TUTTI_ALLREDUCE && key.collective != TUTTI_REDUCE_SCATTER) continue;
    key.reduction = ReduceSpec{TUTTI_FLOAT32, TUTTI_SUM};
    key.fused = true;
    bool met = false;
    co_await set_up_sizes(key, ordinal, met);
  }
}

// A graph may hold any call from the first time on, so a later time defers nothing more.
Task Selector::prepare(tutti_memory_t memory, int ordinal) {
  const bool defers = memory != TUTTI_MEMORY_HOST && !std::exchange(is_prepared_for_gpus_, true);
  for (Route& each : routes_.all()) {
    // What was put off has had a call to run.
    if (defers && each.is_costly && !each.channel)
      each.is_deferred = std::ranges::count(put_off_, each.id) == 0;
  }
  co_await spare_graphs();
  restore_put_off();
  co_await set_up_all(memory, ordinal);
  if (!defers) co_return;
  if (has_deferred_) {
    co_await vote_.open(team_.view);
  }
  for (Route& each : routes_.all()) each.is_deferred &= vote_.is_open() && !each.channel;
  if (has_deferred_ && !vote_.is_open()) {
    co_await set_up_all(memory, ordinal);
  }
}

Error Selector::why_not(const SelectionKey& key) const {
  std::string why = team_.info.facts.why_no_gpus;
  if (key.memory == TUTTI_MEMORY_HOST || team_.info.facts.gpus) {
    const SizeRange& range = map_->find(key.collective, key.memory, key.size);
    why = explain_rejections(routes_.traits(), range);
    for (const Candidate& each : range.viable) {
      why += fmt::format("{}{} lacks {}", why.empty() ? "" : "; ",
                         name_of(routes_.traits(), each.id), lack_of(key));
      if (key.device_counts) break;
    }
  } else if (!serves_host(key.collective)) {  // which sends an empty call to the GPU
    why += "; nor on host memory: " +
           explain_rejections(routes_.traits(), map_->find(key.collective, TUTTI_MEMORY_HOST, 0));
  }
  return {TUTTI_ERROR_UNSUPPORTED,
          fmt::format("nothing can run {} of {} on {} memory: {}", name_of(key.collective),
                      format_bytes(key.size), name_of(key.memory), why)};
}

// Registration pays for large calls, so it goes to whatever runs those. NCCL has no use for it, and
// is not started to say so.
Task Selector::share(Extent buffer, int ordinal, Registration*& shared,
                     std::optional<Error>& refusal) {
  std::string why;
  for (const tutti_collective_t collective : {TUTTI_ALLGATHER, TUTTI_ALLREDUCE}) {
    const SelectionKey large{collective, TUTTI_MEMORY_CUDA, UINT64_MAX};
    co_await seek_gpus(ordinal);
    Route* route = choose(large, /*defers_all=*/true).route;
    for (; route && !route->channel && !route->is_costly; route = choose(large, true).route) {
      co_await open(*route);
    }
    if (why.empty()) why = route ? route->name + " has no use for them" : why_not(large).what();
    try {
      if (route && route->channel) {
        co_await route->channel->share(buffer, shared);
      }
    } catch (const SetUpFailed& failed) {
      why = failed.what();
      break;
    }
    if (shared) break;
  }
  if (!shared) refusal.emplace(TUTTI_ERROR_UNSUPPORTED, "the buffers stay unregistered: " + why);
}

TeamDescription Selector::description() const {
  std::vector<Dropped> dropped = dropped_;
  for (const Route& each : routes_.all()) {
    if (each.is_deferred && !vote_.is_open())
      dropped.push_back({each.id, "a graph or a late rank has kept it from starting"});
  }
  return {team_.info.facts, team_.info.settings, team_.info.tuning, team_.info.loaded_topology,
          dropped,          gpus_sought_};
}

}  // namespace tutti
