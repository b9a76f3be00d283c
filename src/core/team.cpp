// A team's life, from forming to closing.
#include "core/team.h"

#include <algorithm>

#include "core/transport/team_topology.h"

namespace tutti {

Team::Team(const Platform& platform, TeamOptions options)
    : options_(std::move(options)),
      context_{.info = {.platform = platform,
                        .name = options_.name,
                        .rank = options_.membership.rank,
                        .size = options_.membership.size,
                        .settings = options_.settings,
                        .tuning = std::move(options_.tuning),
                        .membership = options_.membership,
                        .facts = {.size = options_.membership.size,
                                  .reproducible = (options_.flags & TUTTI_TEAM_REPRODUCIBLE) != 0,
                                  .why_no_gpus = "the team has not used a GPU yet"},
                        .loaded_topology = std::move(options_.loaded_topology)}},
      selector_(context_),
      collectives_(context_, selector_, options_.device, mixes_memory(), [this] { return form(); }),
      p2p_(context_, selector_, mixes_memory()),
      has_key_(context_.info.membership.bootstrap.start == nullptr) {
  options_.membership = {};
  status().on_failure(std::move(options_.on_failure));
  context_.recorder.answer_for(context_.oob);
  for (const std::string& warning : context_.info.tuning.warnings) {
    if (rank() == 0) context_.info.log.warn_once(warning);
  }
  proxy_thread().add(this, [this] {
    return std::max({collectives_.serve_calls(), p2p_.serve_calls(), serve_hosts()});
  });
  watchdog_thread().add(
      this, [this] { return collectives_.uses_gpu() ? watchdog_.look() : Need::nothing; });
  // Until there is a key, forming runs the caller's callbacks, which only the caller may do.
  setup_thread().add(this, [this] {
    return has_key_ ? std::max(collectives_.serve_set_up(), p2p_.serve_set_up()) : Need::poll;
  });
}

Team::~Team() { stop_threads(); }

// Without its threads a request would not move, and the peers would wait for their deadlines.
void Team::start_threads() try {
  proxy_thread().start();
  setup_thread().start();
} catch (...) {
  status().fail(current_error());
}

void Team::stop_threads() {
  setup_thread().remove(this);
  proxy_thread().remove(this);
  watchdog_thread().remove(this);
}

// Ranks on other hosts cannot read the flight recorder, and ask after this one while it is in no
// call.
Need Team::serve_hosts() {
  constexpr std::chrono::milliseconds kInterval{100};
  if (!context_.formed || context_.oob.hosts() == 1 || closed_) return Need::nothing;
  if (const Clock::time_point now = Clock::now(); now >= next_mail_) {
    next_mail_ = now + kInterval;
    status().listen();
  }
  return Need::watch;
}

Task Team::form() {
  if (!has_key_) {
    co_await agree_on_key(context_.info.membership, context_.info.settings.interface);
    has_key_ = true;
  }
  co_await context_.oob.open(context_.info.membership, context_.info.settings.interface);
  has_addresses_ = true;
  find_nodes(context_);
  if (context_.info.facts.nodes > 1) selector_.rebuild_map();
  co_await compare_ranks(context_, options_.flags, options_.bad_setting, affinities_);
  note_ranks_on_host(static_cast<int>(affinities_.size()));
  crowded_ = count_cpus(affinities_) < std::ssize(affinities_);
  check_tune_file(context_, /*gpus_sought=*/false);
  co_await context_.recorder.share(context_.oob);
  context_.formed = true;
  if (context_.oob.hosts() > 1) proxy_thread().wake(Need::watch);
}

TeamDescription Team::description() {
  TeamDescription description = collectives_.description();
  if (context_.formed) description.affinities = affinities_;
  return description;
}

std::vector<int> Team::survivors() {
  if (!context_.formed) refuse("the team has not formed, so its ranks are not known");
  return status().survivors();
}

void Team::record(const char* folder) {
  const std::string where = folder ? folder : context_.info.settings.record_folder;
  if (where.empty()) refuse("name a folder, or set TUTTI_RECORD_DIR");
  if (!context_.formed) refuse("the team has not formed, so none of its calls has begun");
  status().record(where);
}

Membership Team::membership_of(std::span<const int32_t> members, uint64_t tag) {
  if (!has_key_ || (context_.info.membership.master && !has_addresses_))
    fail(TUTTI_ERROR_ARGUMENT, "options.parent has not formed yet");
  std::vector<bool> listed(size());
  std::string list = fmt::format("{} {}:", context_.info.membership.key, tag);
  for (const int32_t member : members) {
    if (member < 0 || member >= size() || listed[member]) {
      fail(TUTTI_ERROR_ARGUMENT,
           "options.members: rank {} is not in the parent, or is listed twice", member);
    }
    listed[member] = true;
    list += fmt::format(" {}", member);
  }
  if (!listed[rank()]) fail(TUTTI_ERROR_ARGUMENT, "options.members lacks this rank, {}", rank());
  const std::scoped_lock lock(children_mutex_);
  Membership child{.rank = static_cast<int>(std::ranges::find(members, rank()) - members.begin()),
                   .size = static_cast<int>(members.size()),
                   .key = key_of(fmt::format("{} #{}", list, children_[key_of(list)]++))};
  inherit_addresses(context_.info.membership, members, child);
  return child;
}

// In larger teams, few pairs ever exchange messages.
void Team::prepare(tutti_memory_t memory) {
  const OwnedRequest request = new_team_op(CollOp::Kind::prepare, memory);
  run(*request);
  if (size() > kMaxGpuRanks) return;
  p2p_.connect_all(false, request->label(), waiter(*request));
  if (memory != TUTTI_MEMORY_HOST && !mixes_memory()) {
    collectives_.lend_gpu(*request);
    p2p_.connect_all(true, request->label(), waiter(*request));
  }
  status().check();
}

bool Team::close(const std::function<void()>& become_alone) {
  status().listen();
  const OwnedRequest request = new_team_op(CollOp::Kind::close);
  const P2pEnqueue::Wait wait_until = waiter(*request);
  wait_until([&] { return p2p_.idle(); });
  // The progress threads end work that is stuck.
  try {
    if (has_unordered_graphs_) context_.device.gpu().finish_all();
    if (has_unticketed_work_ || (context_.device.has_p2p() && status().failed())) {
      wait_until([&] {
        return CompletionEvent::team_is_quiet(context_.device.owner()) &&
               (!context_.device.has_p2p() || context_.device.p2p_gpu().idle());
      });
    }
  } catch (...) {
    status().fail(current_error());
  }
  request->device_ticket = 0;
  request->mode = CallMode::blocking;
  collectives_.submit(*request);
  wait_until([&] { return request->in_queues == 0 && collectives_.host_is_idle(); });
  request->device_ticket = collectives_.announce();
  request->running = true;
  wait_until([&] { return has_ended(*request); });
  become_alone();
  closed_ = true;
  if (context_.info.settings.stats && rank() == 0) print_line(selector_.statistics());
  exit_notice_.leave(RankRecord::kLeft);
  context_.oob.close();
  context_.info.membership.listener.reset();
  if (!context_.device.completion().device_reached(request->device_ticket)) return false;

  stop_threads();
  return true;
}

bool Team::can_free_at_once() const {
  return !context_.device.is_attached() ||
         CompletionEvent::gpu_is_quiet(context_.device.gpu().ordinal());
}

void Team::free_resources() {
  selector_.free_channels();
  collectives_.let_go_of_gpu();
  p2p_.let_go_of_gpu();
  context_.device.detach();
}

}  // namespace tutti
