#include "core/team.h"

#include <algorithm>

#include "bootstrap/interfaces.h"
#include "core/transport/team_topology.h"

namespace tutti {
namespace {

// A process is one rank of the job, and one more for each further GPU that its teams name.
JobRankId job_rank_on(int device) {
  static std::atomic<int> first_named = -1;
  int first = -1;
  const bool is_first = first_named.compare_exchange_strong(first, device) || first == device;
  return mix(process_key(), device < 0 || is_first ? 0 : 1 + device);
}

}  // namespace

Team::Team(const Platform& platform, TeamOptions options)
    : options_(std::move(options)),
      state_{.info = {.platform = platform,
                      .name = options_.name,
                      .rank = options_.membership.rank,
                      .size = options_.membership.size,
                      .settings = options_.settings,
                      .tuning = std::move(options_.tuning),
                      .membership = options_.membership,
                      .facts = {.size = options_.membership.size,
                                .reproducible = (options_.flags & TUTTI_TEAM_REPRODUCIBLE) != 0,
                                .why_no_gpus = "the team has not used a GPU yet"},
                      .loaded_topology = std::move(options_.loaded_topology),
                      .runs_ahead = (options_.flags & TUTTI_TEAM_RUN_AHEAD) != 0,
                      .mixes_memory = (options_.flags & TUTTI_TEAM_MIXED_MEMORY) != 0}},
      enqueue_(state_, routes_,
               {{options_.device, (options_.flags & TUTTI_TEAM_LAZY_CONNECT) != 0,
                 std::bind_front(&Team::form, this)},
                options_.progress,
                options_.progress_context}),
      has_key_(state_.info.membership.bootstrap.start == nullptr) {
  options_.membership = {};
  status().on_failure(std::move(options_.on_failure));
  status().hold_streams((options_.flags & TUTTI_TEAM_HOLD_STREAMS) != 0);
  if (const auto& awaits = state_.info.membership.bootstrap_awaits)
    state_.oob.describe_bootstrap = awaits;
  state_.recorder.answer_for(state_.oob);
  for (const std::string& warning : state_.info.tuning.warnings) {
    if (rank() == 0) state_.info.log.warn_once(warning);
  }
  proxy_thread().add(
      this, [this] { return std::max(enqueue_.progress(ProgressRole::proxy), answer_hosts()); });
  watchdog_thread().add(this, [this] {
    TeamMonitor::look();
    if (!state_.device.is_attached()) return Urgency::glance;
    if (!status().watchdog().look(proxy_thread().heartbeat())) return Urgency::watch;
    enqueue_.release_streams();
    return Urgency::poll;
  });
  // Until there is a key, forming runs the caller's callbacks, which only the caller may do.
  setup_thread().add(this, [this, is_own = !!state_.info.membership.bootstrap_awaits] {
    monitor_.warn_if_slow(affinities_);
    return has_key_ || is_own ? enqueue_.progress(ProgressRole::setup) : Urgency::poll;
  });
  attempt([] { watchdog_thread().wake(Urgency::glance); });
}

Team::~Team() { stop_threads(); }

void Team::stop_threads() {
  setup_thread().remove(this);
  proxy_thread().remove(this);
  watchdog_thread().remove(this);
}

// Ranks on other hosts cannot read the flight recorder, and ask after this one while it is in no
// call.
Urgency Team::answer_hosts() {
  constexpr std::chrono::milliseconds kInterval{100};
  if (!state_.formed || state_.oob.hosts() == 1 || enqueue_.is_closed()) return Urgency::nothing;
  if (const Clock::time_point now = Clock::now(); now >= next_listen_) {
    next_listen_ = now + kInterval;
    status().listen();
  }
  return Urgency::watch;
}

Task Team::form(Selector& selector) {
  const TeamInfo& info = state_.info;
  const Membership& membership = info.membership;
  info.debug("{} ranks meet {}", info.size,
             membership.bootstrap_awaits ? "at the process that made their id"
             : !has_key_                 ? "through the caller's bootstrap"
             : membership.master
                 ? fmt::format("at {}:{}", membership.master->host, membership.master->port)
                 : "by a key that they all have");
  co_await until(kOwnWork, [&] { return status().watchdog().parent_lets_it_form(); });
  if (!has_key_) {
    co_await meet_through_bootstrap(state_.info.membership, info.settings.interface,
                                    info.settings.timeout);
    has_key_ = true;
  }
  co_await state_.oob.open(state_.info.membership, state_.info.settings.interface);
  has_addresses_ = true;
  if (state_.oob.hosts() > 1) {
    report_interface();
  } else {
    info.debug("one host; the ranks talk through Unix sockets with key {:016x}", membership.key);
  }
  find_nodes(state_);
  if (state_.info.facts.nodes > 1) selector.rebuild_map();
  co_await compare_ranks(state_, options_.flags, options_.bad_setting, affinities_);
  note_ranks_on_host(static_cast<int>(affinities_.size()));
  enqueue_.note_crowded(count_cpus(affinities_) < std::ssize(affinities_));
  check_tune_file(state_, /*gpus_sought=*/false);
  const JobRankId owner = options_.job_rank != 0 ? options_.job_rank : job_rank_on(options_.device);
  co_await state_.recorder.share(state_.oob, owner);
  state_.oob.end_meeting(state_.info.membership);
  monitor_.open();
  state_.formed = true;
  info.debug("formed; {} ranks on this host share {} CPUs", affinities_.size(),
             count_cpus(affinities_));
  selector.log_transports();
  if (state_.oob.hosts() > 1) proxy_thread().wake(Urgency::watch);
}

void Team::report_interface() {
  const TeamInfo& info = state_.info;
  if (status().watchdog().has_parent()) return;  // whose address it has
  const Candidates allowed = find_candidates(info.settings.interface);
  if (!allowed.warning.empty()) info.log.warn_once(allowed.warning);
  const IpAddress& own = info.membership.addresses[info.rank].endpoint;
  info.debug("{} hosts; this rank is reached at {}, on {}, chosen by {}", state_.oob.hosts(),
             own.text(), interface_of(own), allowed.variable.empty() ? "Tutti" : allowed.variable);
}

TeamDescription Team::description() {
  TeamDescription description = enqueue_.description();
  if (state_.formed) description.affinities = affinities_;
  return description;
}

std::vector<int> Team::survivors() {
  if (!state_.formed) refuse("the team has not formed, so its ranks are not known");
  return status().watchdog().survivors();
}

JobWaits Team::gather_waits() {
  if (!state_.formed) refuse("the team has not formed, so none of its calls has begun");
  return monitor_.gather();
}

void Team::record(const char* folder) {
  const std::string where = folder ? folder : state_.info.settings.record_folder;
  if (where.empty()) refuse("name a folder, or set TUTTI_RECORD_DIR");
  if (!state_.formed) refuse("the team has not formed, so none of its calls has begun");
  status().record(where);
}

Membership Team::membership_of(std::span<const int32_t> members, uint64_t tag) {
  if (!has_key_ || (state_.info.membership.master && !has_addresses_))
    refuse("options.parent has not formed yet");
  std::vector<bool> listed(size());
  std::string list = fmt::format("{} {}:", state_.info.membership.key, tag);
  for (const int32_t member : members) {
    if (member < 0 || member >= size() || listed[member])
      refuse("options.members: rank {} is not in the parent, or is listed twice", member);
    listed[member] = true;
    list += fmt::format(" {}", member);
  }
  if (!listed[rank()]) refuse("options.members lacks this rank, {}", rank());
  const uint64_t count = (*children_.lock())[key_of(list)]++;
  Membership child{.rank = static_cast<int>(std::ranges::find(members, rank()) - members.begin()),
                   .size = static_cast<int>(members.size()),
                   .key = key_of(fmt::format("{} #{}", list, count))};
  inherit_addresses(state_.info.membership, members, child);
  return child;
}

void Team::print_statistics() {
  std::string text = routes_.statistics();
  if (state_.formed && size() > 1) {
    const JobWaits job = monitor_.gather();
    const TeamWaits& team = job.teams.front();
    text = fmt::format("{}\n{}", text, describe(find_stragglers(job, team), team));
  }
  print_line(trim(text));
}

// Many programs, such as JAX's, exit with their teams standing.
void Team::end_statistics() {
  if (!owes_statistics_.exchange(false)) return;
  monitor_.publish();
  if (rank() == 0) print_statistics();
  status().record_if_wanted();
}

bool Team::close(const std::function<void()>& become_alone) {
  const bool is_off_gpu = enqueue_.close(become_alone);
  monitor_.publish();
  end_statistics();
  monitor_.withdraw();
  exit_notice_.leave(RankRecord::kLeft);
  state_.oob.close();
  state_.info.membership.listener.reset();
  if (is_off_gpu) stop_threads();
  return is_off_gpu;
}

bool Team::can_free_at_once() const {
  return !state_.device.is_attached() ||
         CompletionEvent::gpu_is_quiet(state_.device.gpu().ordinal());
}

void Team::free_resources() {
  routes_.free_channels();
  enqueue_.release_gpu();
  state_.device.detach();
}

}  // namespace tutti
