#include "core/router.h"

#include <ranges>

#include "core/survey.h"
#include "select/explain.h"

namespace tutti {
namespace {

// What a candidate that the map allows has to lack, if it cannot meet the demand.
std::string lack_of(const Demand& demand) {
  if (demand.device_counts) return "counts in device memory";
  if (demand.mixed || !demand.fold) return "a mix of host and device memory";
  return fmt::format("{} of {}", name_of(demand.fold->op), name_of(demand.fold->type));
}

}  // namespace

std::vector<TransportTraits> Platform::traits() const {
  std::vector<TransportTraits> all;
  for (const Transport& each : transports) {
    all.push_back({each.name, each.ucc_name, each.numbered, each.needs});
    for (const Algorithm& algorithm : each.algorithms) {
      all.back().algorithms.push_back(algorithm.traits);
    }
  }
  return all;
}

Router::Router(TeamContext& team)
    : team_(team),
      traits_(team.platform.traits()),
      surveyed_(team.facts.gpus.has_value()),
      map_(traits_, team.tuning, team.facts) {
  for (const Transport& transport : team.platform.transports) {
    std::vector<Route>& routes = routes_.emplace_back();
    for (const Algorithm& algorithm : transport.algorithms) {
      const AlgorithmId id{static_cast<int>(routes_.size() - 1), static_cast<int>(routes.size())};
      routes.push_back({id, &algorithm, name_of(traits_, id), algorithm.folds});
    }
  }
  for (size_t each = 0; each < kCollectiveCount; ++each) {
    const auto collective = static_cast<tutti_collective_t>(each);
    if (first_candidate({collective, TUTTI_MEMORY_HOST})) on_host_ |= set_of(collective);
  }
}

void Router::rebuild_map() { map_ = ScoreMap(traits_, team_.tuning, team_.facts, dropped_); }

Route* Router::first_candidate(const Demand& demand) {
  if (demand.memory != TUTTI_MEMORY_HOST && !team_.facts.gpus) return nullptr;
  for (const Candidate& each : map_.find(demand.collective, demand.memory, demand.size).viable) {
    Route& route = route_of(each.id);
    if (demand.fold && !route.folds.has(*demand.fold)) continue;
    if (demand.device_counts && !route.algorithm->reads_device_counts) return nullptr;
    if (!demand.mixed || route.algorithm->mixes_memory) return &route;
  }
  return nullptr;
}

Route* Router::find(const Demand& demand) {
  Route* route = first_candidate(demand);
  return route && route->channel ? route : nullptr;
}

void Router::adopt(std::unique_ptr<Channel> channel) {
  const std::scoped_lock lock(channels_mutex_);
  channels_.push_back(std::move(channel));
}

Task Router::open(Route& route) {
  std::unique_ptr<Channel> channel;
  std::optional<std::string> failure;
  bool for_now = false;
  try {
    co_await route.algorithm->open(team_, channel);
  } catch (const PutOff& why) {
    failure = why.what();
    for_now = true;
  } catch (const SetUpFailed& failed) {
    failure = fmt::format("set-up failed on {}", failed.what());
  }
  const Transport& transport = team_.platform.transports[route.id.transport];
  const bool drops_all = failure && transport.fails_as_one;
  for (Route& each : routes_ | std::views::join) {
    const bool goes_too = drops_all && each.id.transport == route.id.transport && !each.channel;
    if (each.algorithm->open != route.algorithm->open && !goes_too) continue;
    if (failure) dropped_.push_back({each.id, *failure});
    if (for_now) put_off_.push_back(each.id);
    each.channel = failure ? nullptr : channel.get();
    if (each.channel) each.folds = each.folds & channel->folds();
  }
  if (!failure) {
    adopt(std::move(channel));
    co_return;
  }
  if (team_.gpu && !WorkEnd::gpu_is_quiet(team_.gpu->ordinal()))
    half_open_.push_back(std::move(channel));
  rebuild_map();
  if (team_.rank == 0) {
    team_.log.warn_once(fmt::format("all ranks{} do without {}: {}",
                                    team_.whole == &team_ ? "" : " of " + team_.name, route.name,
                                    *failure));
  }
}

Task Router::set_up(Demand demand, int ordinal) {
  if (demand.memory != TUTTI_MEMORY_HOST && !std::exchange(surveyed_, true)) {
    co_await survey_gpus(team_, ordinal);
    rebuild_map();
    if (team_.rank == 0) team_.log.write(LogLevel::info, describe(team_.facts));
    check_tune_file(team_, /*gpus_sought=*/true);
  }
  // Where nothing else can run it, what was put off is all that is left to try.
  for (const bool may_put_off : {true, false}) {
    team_.may_put_off = may_put_off;
    for (Route* route = first_candidate(demand); route && !route->channel;
         route = first_candidate(demand)) {
      co_await open(*route);
    }
    if (first_candidate(demand) || !restore_put_off(&demand)) break;
  }
}

bool Router::restore_put_off(const Demand* needed_for) {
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

Task Router::set_up_sizes(Demand& demand, int ordinal, bool& met) {
  met = true;
  // Set-up replaces the map, so each range is looked up afresh.
  Demand each = demand;
  each.size = 0;
  do {
    co_await set_up(each, ordinal);
    if (!find(each) && std::exchange(met, false)) demand = each;
    each.size = map_.find(each.collective, each.memory, each.size).last + 1;
  } while (each.size != 0);
}

Task Router::set_up_all(tutti_memory_t memory, int ordinal) {
  const std::vector<Fold> folds = kAllFolds.list();
  for (size_t collective = 0; collective < kCollectiveCount; ++collective) {
    Demand demand{static_cast<tutti_collective_t>(collective), memory};
    const bool reduces = contains(kReductions, demand.collective);
    for (size_t i = 0; i < (reduces ? folds.size() : 1); ++i) {
      if (reduces) demand.fold = folds[i];
      bool met = false;
      co_await set_up_sizes(demand, ordinal, met);
    }
  }
}

Error Router::why_not(const Demand& demand) const {
  std::string why = team_.facts.why_no_gpus;
  if (demand.memory == TUTTI_MEMORY_HOST || team_.facts.gpus) {
    const SizeRange& range = map_.find(demand.collective, demand.memory, demand.size);
    why = explain_rejections(traits_, range);
    for (const Candidate& each : range.viable) {
      why += fmt::format("{}{} lacks {}", why.empty() ? "" : "; ", name_of(traits_, each.id),
                         lack_of(demand));
      if (demand.device_counts) break;
    }
  } else if (!serves_host(demand.collective)) {  // which sends an empty call to the GPU
    why += "; nor on host memory: " +
           explain_rejections(traits_, map_.find(demand.collective, TUTTI_MEMORY_HOST, 0));
  }
  return {TUTTI_ERROR_UNSUPPORTED,
          fmt::format("nothing can run {} of {} on {} memory: {}", name_of(demand.collective),
                      format_bytes(demand.size), name_of(demand.memory), why)};
}

// Registration pays for large calls, so it goes to whatever runs those.
Task Router::share(Extent buffer, int ordinal, Registration*& shared,
                   std::optional<Error>& refusal) {
  std::string why;
  for (const tutti_collective_t collective : {TUTTI_ALLGATHER, TUTTI_ALLREDUCE}) {
    const Demand large{collective, TUTTI_MEMORY_CUDA, UINT64_MAX};
    co_await set_up(large, ordinal);
    const Route* route = find(large);
    if (why.empty()) why = route ? route->name + " has no use for them" : why_not(large).what();
    try {
      if (route) {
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

Task Router::unshare(const Registration* shared) {
  for (const auto& channel : channels_) {
    co_await channel->unshare(shared);
  }
}

void Router::note_use(Route& route, tutti_collective_t call, uint64_t bytes, tutti_memory_t memory,
                      uint64_t number) {
  if (team_.settings.stats) {
    std::atomic_ref(route.uses[call].calls).fetch_add(1, std::memory_order_relaxed);
    std::atomic_ref(route.uses[call].bytes).fetch_add(bytes, std::memory_order_relaxed);
  }
  last_choice_.store(route.name.c_str(), std::memory_order_relaxed);
  if (!team_.settings.trace || team_.rank != 0) return;
  const bool message = contains(kMessages, call);
  print_line(fmt::format("team \"{}\" {} {}: {} of {} on {} memory by {}", team_.name,
                         message ? "peer" : "call", number, name_of(call), format_bytes(bytes),
                         name_of(memory), route.name));
}

Need Router::serve() {
  const std::shared_lock lock(channels_mutex_);
  Need most = Need::nothing;
  for (const auto& channel : channels_) most = std::max(most, channel->serve());
  return most;
}

void Router::release_streams() {
  const std::shared_lock lock(channels_mutex_);
  for (const auto& channel : channels_) channel->release_streams();
}

Task Router::close() {
  for (const auto& channel : channels_) {
    co_await channel->close();
  }
  std::vector<Carrier*> carriers;
  for (const Route& route : routes_ | std::views::join) {
    if (route.carrier) carriers.push_back(route.carrier.get());
  }
  for (Carrier* carrier : carriers) {
    co_await carrier->close();
  }
}

void Router::free_channels() {
  channels_.clear();
  half_open_.clear();
  for (Route& route : routes_ | std::views::join) route.carrier.reset();
}

Situation Router::situation() const {
  return {team_.facts, team_.settings, team_.tuning, team_.loaded_topology, dropped_, surveyed_};
}

std::string Router::statistics() const {
  std::string text =
      fmt::format("team \"{}\", {} ranks, as rank {} saw it:", team_.name, team_.size, team_.rank);
  for (size_t collective = 0; collective < kCallNames.size(); ++collective) {
    for (const Route& route : routes_ | std::views::join) {
      const auto [calls, bytes] = route.uses[collective];
      if (calls == 0) continue;
      text += fmt::format("\n  {:<16} {:<18} {:>10} calls {:>16} bytes", kCallNames[collective],
                          route.name, calls, bytes);
    }
  }
  for (const auto& channel : channels_) text += channel->statistics();
  return text;
}

}  // namespace tutti
