// Topology, settings, the score map, records and running jobs as text.
#include <string>
#include <thread>

#include "api/boundary.h"
#include "bootstrap/watch_socket.h"
#include "report/advice.h"
#include "report/explain.h"
#include "report/jobs.h"
#include "report/trace.h"
#include "report/verdict.h"
#include "select/transport_list.h"
#include "select/tune_file.h"
#include "support/text.h"
#include "topo/topology.h"

namespace tutti {
namespace {

Topology topology_for(const tutti_query_t& query) {
  const std::string file =
      query.topology_file ? query.topology_file : read_settings().topology_file;
  return file.empty() ? discover_topology() : load_topology(file);
}

// Asking CUDA would start it in the caller, so only a team's answer is saved.
Topology topology_to_save(const tutti_query_t& query) {
  Topology topology = topology_for(query);
  if (!query.team) return topology;
  const TeamFacts facts = TeamInUse(query.team, TeamInUse::kOther)->description().facts;
  if (!facts.gpus) return topology;
  const std::vector<RankPlacement>& ranks = facts.gpus->placements;
  for (Node& node : topology.nodes) {
    for (GpuInfo& gpu : node.gpus) {
      const auto rank = std::ranges::find(ranks, gpu.uuid, &RankPlacement::gpu);
      if (rank != ranks.end()) gpu.multicast = rank->multicast;
    }
  }
  return topology;
}

// As a team does when it is made.
void warn_of_stray_variables(LogLevel level) {
  for (const std::string& each : stray_variables(kTransportNames)) Log(level).warn_once(each);
}

std::string settings_report() {
  warn_of_stray_variables(LogLevel::warn);
  std::string text = describe_settings();
  for (const Transport& each : default_platform().transports) {
    const auto tune = read_tune_variable(each.name, each.ucc_name);
    text += fmt::format("TUTTI_TL_{}_TUNE={}{}\n    Scores and algorithms of the {} transport.\n",
                        upper(each.name), tune ? trim(tune->text) : "",
                        tune && tune->from_ucc() ? fmt::format("  (from {})", tune->name) : "",
                        each.name);
  }
  return text;
}

TeamDescription description_for(const tutti_query_t& query,
                                std::span<const TransportTraits> traits) {
  if (query.team) return TeamInUse(query.team, TeamInUse::kOther)->description();
  TeamDescription description;
  const Settings& settings = description.settings = read_settings();
  warn_of_stray_variables(settings.log_level);
  description.tuning = read_tuning(traits, settings.transports, std::nullopt);
  if (!settings.tune_file.empty()) load_tune_file(traits, settings.tune_file, description.tuning);
  const Topology& topology = description.loaded_topology.emplace(topology_for(query));
  description.facts = imagine_team(topology, query.ranks, query.mps != 0);
  return description;
}

CallQuery call_query_in(const tutti_query_t& query) {
  if (name_of(query.collective).empty())
    refuse("query.collective is unknown ({})", int{query.collective});
  if (name_of(query.memory).empty() || query.memory == TUTTI_MEMORY_DETECT)
    refuse("query.memory is {}; name host or CUDA memory", int{query.memory});
  return {query.collective, query.memory, query.bytes};
}

// What a real team says as it forms.
std::string warnings_of(const TeamDescription& description) {
  std::vector<std::string> warnings = description.tuning.warnings;
  warnings.push_back(misfit_of(description.tuning.file, description.profile()));
  std::string text;
  for (const std::string& each : warnings) text += each.empty() ? "" : "warning: " + each + "\n";
  return text;
}

std::string advice_report(std::span<const TransportTraits> traits,
                          const TeamDescription& description) {
  std::string list;
  for (const auto& part : {advice_on_the_job(description), advice_on_the_map(traits, description),
                           description.tuning.warnings, stray_variables(kTransportNames)}) {
    for (const std::string& each : part) list += fmt::format("- {}\n", each);
  }
  return fmt::format("{}\n{}{}", describe(description.facts),
                     list.empty() ? "Nothing was found that costs speed.\n" : list,
                     description.affinities.empty()
                         ? "Binding and failed set-up show only on a real team, as with "
                           "\"tutti_run -n 8 tutti_info --team\".\n"
                         : "");
}

std::string team_report(const tutti_query_t& query) {
  const std::vector<TransportTraits> traits = default_platform().traits();
  const TeamDescription description = description_for(query, traits);
  if (query.topic == TUTTI_TOPIC_TUNE_FILE) return tune_file_header(description.profile());
  if (query.topic == TUTTI_TOPIC_ADVICE) return advice_report(traits, description);
  const TeamFacts& facts = description.facts;
  const ScoreMap map(traits, description.tuning, facts, description.dropped);
  if (query.topic == TUTTI_TOPIC_CANDIDATES) {
    return list_candidates(traits, map, facts, call_query_in(query));
  }
  const std::string body = query.topic == TUTTI_TOPIC_CHOICE
                               ? explain(traits, map, facts, call_query_in(query))
                               : explain(traits, map);
  return describe(facts) + "\n" + body + (query.team ? "" : warnings_of(description));
}

std::vector<RecordFile> records_in(const char* const* list) {
  std::vector<std::string> paths;
  while (list && *list) paths.emplace_back(*list++);
  if (paths.empty()) refuse("query.records names no file or folder");
  return load_records(paths);
}

std::string stragglers_report(const tutti_query_t& query) {
  if (!query.team) refuse("query.team is null, and only a real team has waited for anyone");
  const JobWaits job = TeamInUse(query.team, TeamInUse::kOther)->gather_waits();
  const TeamWaits& team = job.teams.front();
  const Stragglers found = find_stragglers(job, team);
  return query.topic == TUTTI_TOPIC_STRAGGLERS ? describe(found, team)
                                               : to_json(found, team).dump() + "\n";
}

// A process of a later release may answer in a way that this one cannot read.
HostSample sample_host() {
  constexpr double kPatience = 0.9;
  HostSample sample;
  for (const std::optional<std::string>& answer : ask_watch_sockets(kPatience)) {
    if (!answer || attempt([&] { sample.processes.push_back(parse_snapshot(*answer)); }).failed)
      ++sample.silent;
  }
  return sample;
}

WatchedJobs watch_jobs() {
  const Clock::time_point start = Clock::now();
  const HostSample before = sample_host();
  std::this_thread::sleep_until(start + std::chrono::seconds(1));
  return compare_samples(before, sample_host());
}

std::string report(const tutti_query_t& query) {
  if (query.reserved != 0) refuse("query.reserved has to be 0");
  switch (query.topic) {
    case TUTTI_TOPIC_TOPOLOGY: return describe(topology_for(query));
    case TUTTI_TOPIC_TOPOLOGY_FILE: return to_json(topology_to_save(query));
    case TUTTI_TOPIC_SETTINGS: return settings_report();
    case TUTTI_TOPIC_RECORDS: return verdict_on(records_in(query.records));
    case TUTTI_TOPIC_TRACE: return trace_of(records_in(query.records));
    case TUTTI_TOPIC_STRAGGLERS:
    case TUTTI_TOPIC_STRAGGLERS_JSON: return stragglers_report(query);
    case TUTTI_TOPIC_JOBS: return describe(watch_jobs());
    case TUTTI_TOPIC_JOBS_JSON: return to_json(watch_jobs());
    case TUTTI_TOPIC_JOBS_PROMETHEUS: return to_prometheus(watch_jobs());
    case TUTTI_TOPIC_SCORE_MAP:
    case TUTTI_TOPIC_CANDIDATES:
    case TUTTI_TOPIC_TUNE_FILE:
    case TUTTI_TOPIC_CHOICE:
    case TUTTI_TOPIC_ADVICE: return team_report(query);
  }
  refuse("query.topic is unknown ({})", int{query.topic});
}

}  // namespace
}  // namespace tutti

int tutti_statistics_wanted() {
  bool wanted = false;
  tutti::guarded([&] { wanted = tutti::read_settings().stats; });
  return wanted ? 1 : 0;
}

tutti_status_t tutti_report(const tutti_query_t* query, const char** text) {
  using namespace tutti;
  return guarded([&] {
    thread_local std::string latest;
    required(text, "text") = "";
    latest = report(read_struct(query, "query", "tutti_query_of"));
    *text = latest.c_str();
  });
}
