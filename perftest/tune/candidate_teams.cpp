#include "tune/candidate_teams.h"

#include <fmt/core.h>

#include <cmath>
#include <cstdlib>

#include "common/errors.h"
#include "support/os.h"

namespace tutti::perftest::tune {
namespace {

constexpr int64_t kCallsInAGraph = 32;
// With fewer in a round, a call takes so long that its launch does not count.
constexpr int64_t kLeastCallsForAGraph = 4;

Words take_tuning_variables() {
  Words variables;
  for (const auto& [name, value] : environment()) {
    const bool of_a_transport = name.starts_with("TUTTI_TL_") || name.starts_with("UCC_TL_");
    if (name != "TUTTI_TUNE_FILE" && !(of_a_transport && name.ends_with("_TUNE"))) continue;
    variables.push_back(fmt::format("{}={}", name, value));
    unsetenv(name.c_str());
  }
  return variables;
}

}  // namespace

Maps::Maps(World& world)
    : present_(world.make_team("present")), variables_(take_tuning_variables()) {
  const std::vector<size_t> counts = world.allgather(variables_.size());
  if (std::ranges::max(counts) > 0) defaults_ = world.make_team("defaults");
}

Words candidates_of(tutti_team_t* team, const Series& series, int64_t count) {
  tutti_query_t query = tutti_query_of(TUTTI_TOPIC_CANDIDATES);
  query.team = team;
  query.collective = series.collective->id;
  query.memory = series.memory.memory;
  query.bytes = series.size_of(count);
  const std::string text = library_report(query);
  const auto lines = split(text, "\n");
  return {lines.begin(), lines.end()};
}

CandidateTeams::CandidateTeams(World& world, Budget& budget, const Maps& maps,
                               std::unique_ptr<Device> device, Form form)
    : world_(world),
      budget_(budget),
      device_(std::move(device)),
      form_(device_->gpu() ? form : Form::blocking) {
  budget.sync();
  const double start = budget.spent();
  // Only a prepared team's map knows the GPUs, and what fails to set up.
  check(tutti_team_prepare(maps.present(), device_->memory()));
  check(tutti_team_prepare(maps.defaults(), device_->memory()));
  budget.sync();
  budget.count_set_up(budget.spent() - start);
}

Workspace& CandidateTeams::workspace_for(const CallSpec& spec) {
  std::vector<size_t> wanted;
  make_workspace({spec}, world_.size(), [&](size_t bytes) {
    wanted.push_back(bytes);
    return Allocation(nullptr, nullptr);
  });
  const size_t bytes = std::ranges::max(wanted);
  if (bytes <= room_) return workspace_;
  room_ = 0;
  world_.require([&] {
    for (Workspace::Buffer* each : {&workspace_.input, &workspace_.output}) {
      *each = {};
      *each = {device_->allocate(bytes), bytes};
    }
  });
  room_ = bytes;
  return workspace_;
}

tutti_team_t* CandidateTeams::team_for(const std::string& candidate, bool essential) {
  if (const auto found = teams_.find(candidate); found != teams_.end()) return found->second.get();
  const std::string transport = candidate.substr(0, candidate.find('/'));
  double& seconds = set_up_seconds_[transport];
  const bool costly =
      seconds > budget_.total() / 50 && budget_.set_up() + seconds > budget_.total() / 3;
  if (!essential && (costly || seconds > budget_.left())) {
    left_out_.insert(candidate);
    return nullptr;
  }
  const double start = budget_.spent();
  // The team's size keeps the term from a transport's sub-teams.
  const std::string tune = fmt::format("{}=[{}]:inf:@{}", transport, world_.size(),
                                       candidate.substr(transport.size() + 1));
  Team team = world_.make_team(candidate.c_str(), tune.c_str());
  check(tutti_team_prepare(team.get(), device_->memory()));
  budget_.sync();
  seconds = budget_.spent() - start;
  budget_.count_set_up(seconds);
  left_out_.erase(candidate);
  return (teams_[candidate] = std::move(team)).get();
}

double CandidateTeams::time(tutti_team_t* team, int64_t repeats,
                            const std::function<void()>& work) {
  const double each =
      time_loop(world_, form_ == Form::blocking ? nullptr : device_->gpu(), repeats, work);
  check(tutti_team_status(team));
  return budget_.sync(each);
}

double CandidateTeams::time_eager(tutti_team_t* team, const tutti_call_t& call, int64_t calls) {
  tutti_stream_t stream = form_ == Form::blocking ? TUTTI_NO_STREAM : device_->gpu()->stream();
  const bool rewrites = !device_->gpu() && call.input.data;
  const Bytes input(static_cast<std::byte*>(call.input.data),
                    rewrites ? call.input.count * tutti_type_size(call.input.type) : 0);
  return time(team, calls, [&] {
    rewrite(input);
    call_once(team, call, stream);
  });
}

std::function<double()> CandidateTeams::make_round(tutti_team_t* team, const tutti_call_t& call,
                                                   int64_t calls) {
  const auto eager = [this, team, &call, calls] { return time_eager(team, call, calls); };
  if (form_ != Form::graph && (form_ != Form::mixed || calls < kLeastCallsForAGraph)) return eager;
  const int64_t captured = std::min(calls, kCallsInAGraph);
  Gpu& gpu = *device_->gpu();
  const std::function<void()> replay = gpu.capture([&] {
    for (int64_t i = 0; i < captured; ++i) call_once(team, call, gpu.stream());
  });
  auto graph = [this, team, calls, captured, replay] {
    return time(team, calls / captured, replay) / static_cast<double>(captured);
  };
  if (form_ == Form::graph) return graph;
  // A graph tells kernels apart, and a stream shows what a call costs the host. Both count alike.
  return [eager, graph] {
    const double on_a_stream = eager();
    return std::sqrt(on_a_stream * graph());
  };
}

}  // namespace tutti::perftest::tune
