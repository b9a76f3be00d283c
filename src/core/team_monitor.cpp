#include "core/team_monitor.h"

#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <thread>

#include "bootstrap/watch_socket.h"
#include "core/transport/team_topology.h"
#include "report/slow_causes.h"
#include "support/vocabulary.h"

namespace tutti {
namespace {

using namespace std::chrono_literals;

// Each costs a connection.
constexpr int kMaxAskedRanks = 256;

Waits waits_in(const WaitSummary::Entries& entries) {
  Waits waits;
  for (const auto& [id, calls, nanoseconds] : entries) {
    if (calls > 0) waits[id] = {calls, nanoseconds};
  }
  return waits;
}

void ask_other_hosts(TeamState& team) {
  for (int rank = 0, asked = 0; rank < team.info.size && asked < kMaxAskedRanks; ++rank) {
    if (!team.oob.is_remote(rank) || team.oob.answer_about(rank).is_last) continue;
    team.oob.ask_about(rank);
    ++asked;
  }
}

std::string describe_call(std::string_view what, uint64_t number, int32_t tag = -1) {
  return tag >= 0     ? fmt::format("{} (tag {})", what, tag)
         : number > 0 ? fmt::format("{} (call {})", what, number)
                      : std::string(what);
}

}  // namespace

struct TeamMonitor::Process {
  std::mutex mutex;
  std::vector<TeamMonitor*> teams;
  std::map<JobRankId, std::weak_ptr<JobLedger>> ledgers;
  std::optional<WatchSocket> socket;  // while there is a team
  std::atomic<Clock::time_point> next_look = Clock::time_point{};
  Process* parents = nullptr;

  TeamMonitor* largest_team_of(JobRankId own, JobRankId other, int& other_rank) const;
  void exchange_complaints(Clock::time_point now);
  Snapshot snapshot();
  // It takes the mutex itself. The UUID is empty if none of that rank's teams has a GPU.
  std::pair<int, std::string> gpu_of(JobRankId own);
};

// Never freed, as a team may outlive static destructors. A forked child starts afresh.
TeamMonitor::Process& TeamMonitor::process() {
  static Process* current = [] {
    pthread_atfork(nullptr, nullptr, [] { current = new Process{.parents = current}; });
    return new Process;
  }();
  return *current;
}

// A job goes on without being watched, where the process is short of descriptors or threads.
TeamMonitor::TeamMonitor(TeamState& team, Routes& routes)
    : team_(team), routes_(routes), ledger_(team.status.ledger()), process_(process()) {
  const std::scoped_lock lock(process_.mutex);
  process_.teams.push_back(this);
  if (!process_.socket) attempt([&] { process_.socket.emplace(); });
}

void TeamMonitor::withdraw() {
  const std::scoped_lock lock(process_.mutex);
  std::erase(process_.teams, this);
  if (process_.teams.empty()) process_.socket.reset();
}

void TeamMonitor::open() {
  {
    const std::scoped_lock lock(process_.mutex);
    std::erase_if(process_.ledgers, [](const auto& each) { return each.second.expired(); });
    std::weak_ptr<JobLedger>& known = process_.ledgers[team_.recorder.own_id()];
    std::shared_ptr<JobLedger> job = known.lock();
    if (!job) known = job = std::make_shared<JobLedger>();
    ledger_.open(std::move(job), team_.recorder.ids());
  }
  // A rank that leaves tells those that are connected to it what it has waited.
  if (team_.info.settings.stats && team_.info.rank == 0) ask_other_hosts(team_);
}

// Under the mutex, which makes this the summary's one writer.
void TeamMonitor::publish_if_changed() {
  if (!ledger_.is_open()) return;
  if (const auto summary = ledger_.summary_if_changed()) team_.recorder.note_summary(*summary);
}

void TeamMonitor::publish() {
  team_.status.collect_waits();
  const std::scoped_lock lock(process_.mutex);
  publish_if_changed();
}

// The largest of those that have both, and that still stand.
TeamMonitor* TeamMonitor::Process::largest_team_of(JobRankId own, JobRankId other,
                                                   int& other_rank) const {
  TeamMonitor* best = nullptr;
  for (TeamMonitor* each : teams) {
    const TeamState& team = each->team_;
    if (!each->ledger_.is_open() || team.status.failed() || team.recorder.own_id() != own ||
        (best && best->team_.info.size >= team.info.size))
      continue;
    const std::span<const JobRankId> ids = team.recorder.ids();
    const auto found = std::ranges::find(ids, other);
    if (found == ids.end()) continue;
    best = each;
    other_rank = static_cast<int>(found - ids.begin());
  }
  return best;
}

void TeamMonitor::Process::exchange_complaints(Clock::time_point now) {
  int rank = 0;
  for (const auto& [id, weak] : ledgers) {
    const std::shared_ptr<JobLedger> job = weak.lock();
    const auto due = job ? job->review(now) : std::nullopt;
    if (TeamMonitor* const way = due ? largest_team_of(id, due->first, rank) : nullptr) {
      const auto word = std::bit_cast<uint32_t>(due->second);
      way->team_.oob.is_remote(rank) ? way->team_.oob.complain_to(rank, word)
                                     : way->team_.recorder.complain_to(rank, word);
    }
  }
  for (TeamMonitor* each : teams) {
    if (!each->ledger_.is_open()) continue;
    const uint32_t word =
        std::max(each->team_.recorder.take_complaint(), each->team_.oob.take_complaint());
    if (word == 0) continue;
    const std::optional<double> cost =
        each->ledger_.job().hear(std::bit_cast<Complaint>(word), now);
    const JobRankId own = each->team_.recorder.own_id();
    if (TeamMonitor* const speaker = cost ? largest_team_of(own, own, rank) : nullptr) {
      speaker->slow_share_ = *cost;
      setup_thread().wake(Urgency::poll);
    }
  }
}

void TeamMonitor::look() {
  Process& all = process();
  const Clock::time_point now = Clock::now();
  if (now < all.next_look.load()) return;
  all.next_look = now + ProgressThread::kGlanceInterval * 9 / 10;
  const std::scoped_lock lock(all.mutex);
  for (TeamMonitor* each : all.teams) each->publish_if_changed();
  attempt([&] {
    all.exchange_complaints(now);
    if (all.socket) all.socket->serve([&] { return to_json(all.snapshot()); });
  });
}

std::pair<int, std::string> TeamMonitor::Process::gpu_of(JobRankId own) {
  const std::scoped_lock lock(mutex);
  for (const TeamMonitor* each : teams) {
    const TeamState& team = each->team_;
    if (each->ledger_.is_open() && team.recorder.own_id() == own && team.device.is_attached())
      return {team.device.gpu().ordinal(), team.device.gpu().uuid()};
  }
  return {};
}

void TeamMonitor::warn_if_slow(const std::vector<Affinity>& affinities) {
  if (slow_share_.load(std::memory_order_relaxed) == 0) return;
  const double share = slow_share_.exchange(0);
  const TeamInfo& info = team_.info;
  if (!std::isfinite(info.settings.warn_after) || info.settings.log_level < LogLevel::warn) return;
  attempt([&] {
    const auto [ordinal, uuid] = process_.gpu_of(team_.recorder.own_id());
    const std::vector<std::string> causes =
        likely_causes(examine_this_process(info.rank, affinities, uuid));
    info.log.write(
        LogLevel::warn,
        printable(fmt::format(
            "rank {} of team \"{}\" ({}{}) is slow: it costs the ranks that wait for it {:.0f}% of "
            "their time; {}",
            info.rank, info.name, team_.recorder.place_of(info.rank),
            uuid.empty() ? "" : fmt::format(", GPU {}, {}", ordinal, uuid), 100 * share,
            causes.empty() ? "its machine shows no cause, so it may have more work than they do"
                           : join(causes, "; "))));
  });
}

// Whether each peer has left, or else has answered since then if it was asked.
bool TeamMonitor::has_heard_all(Clock::time_point asked_at) {
  team_.status.listen();
  for (int rank = 0; rank < team_.info.size; ++rank) {
    if (rank == team_.info.rank) continue;
    const std::optional<RankRecord> near = team_.recorder.read(rank);
    const Oob::Answer answer = team_.oob.answer_about(rank);
    if (near ? near->state != RankRecord::kPresent : answer.is_last) continue;
    if (asked_at == Clock::time_point{} || (answer.owed_since && answer.at < asked_at))
      return false;
  }
  return true;
}

void TeamMonitor::add_to(JobWaits& job) {
  TeamWaits& team = job.teams.emplace_back();
  team.name = team_.info.name;
  team.size = team_.info.size;
  team.seconds = routes_.seconds_in_use();
  for (int rank = 0; rank < team.size; ++rank) {
    const JobRankId id = team_.recorder.ids()[rank];
    team.members[id] = {rank, std::string(team_.recorder.place_of(rank))};
    const std::optional<RankRecord> record =
        team_.status.watchdog().hang_report().record_of(rank, true);
    if (!record || record->summary_changes % 2 != 0) continue;
    team.waits[id] = waits_in(record->summary.in_team);
    JobRankWaits& known = job.ranks[id];
    if (record->summary.total >= known.total)
      known = {record->summary.total, waits_in(record->summary.in_job)};
  }
}

JobWaits TeamMonitor::gather() {
  const auto wait_for_peers = [&](Clock::duration limit, Clock::time_point asked_at) {
    for (const auto end = Clock::now() + limit; !has_heard_all(asked_at) && Clock::now() < end;)
      std::this_thread::sleep_for(1ms);
  };
  publish();
  wait_for_peers(2 * ProgressThread::kGlanceInterval, {});
  if (team_.oob.hosts() > 1) {
    const Clock::time_point asked_at = Clock::now();
    ask_other_hosts(team_);
    wait_for_peers(2s, asked_at);
  }
  JobWaits job;
  const std::scoped_lock lock(process_.mutex);
  add_to(job);
  for (TeamMonitor* each : process_.teams) {
    if (each != this && each->ledger_.is_open() &&
        each->team_.recorder.own_id() == team_.recorder.own_id())
      each->add_to(job);
  }
  return job;
}

RankSnapshot TeamMonitor::snapshot() {
  const FlightRecorder& recorder = team_.recorder;
  RankSnapshot own;
  own.rank = team_.info.rank;
  own.place = fmt::format("{}, pid {}", host_name(), getpid());
  own.team.name = team_.info.name;
  own.team.size = team_.info.size;
  own.team.seconds = routes_.seconds_in_use();
  own.uses = routes_.uses();
  own.failed = team_.status.failed();
  if (const auto wait = team_.status.watchdog().long_wait()) {
    own.held_up =
        HeldUp{describe_call(wait->label.what, wait->label.number, wait->label.tag),
               std::max(wait->peer, -1),
               std::string(wait->peer >= 0 ? recorder.place_of(wait->peer) : ""), wait->seconds};
  }
  if (!ledger_.is_open()) return own;

  own.team_id = recorder.id();
  own.id = recorder.own_id();
  const Waits& waits = own.team.waits[own.id] = ledger_.waits();
  for (int rank = 0; rank < team_.info.size; ++rank) {
    const JobRankId id = recorder.ids()[rank];
    if (rank == own.rank || waits.contains(id))
      own.team.members[id] = {rank, std::string(recorder.place_of(rank))};
  }
  const RankRecord record = *team_.recorder.read(own.rank);
  own.last_call = record.describe_message();
  if (own.last_call.empty() && record.last > 0) {
    own.last_call =
        describe_call(name_in(kCallNames, record.call(record.last).collective), record.last);
  }
  return own;
}

Snapshot TeamMonitor::Process::snapshot() {
  Snapshot all;
  all.program = program_invocation_short_name;
  all.taken_at = Seconds(Clock::now().time_since_epoch()).count();
  for (TeamMonitor* each : teams) all.ranks.push_back(each->snapshot());
  for (const auto& [id, weak] : ledgers) {
    if (const std::shared_ptr<JobLedger> job = weak.lock()) all.job_ranks[id] = job->waits();
  }
  return all;
}

}  // namespace tutti
