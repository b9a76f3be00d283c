// A team's life, from forming to closing.
#include "core/team.h"

#include <algorithm>

#include "core/survey.h"

namespace tutti {

Team::Team(const Platform& platform, TeamOptions options)
    : options_(std::move(options)),
      context_{.platform = platform,
               .name = options_.name,
               .rank = options_.membership.rank,
               .size = options_.membership.size,
               .settings = options_.settings,
               .tuning = std::move(options_.tuning),
               .membership = options_.membership,
               .facts = {.size = options_.membership.size,
                         .reproducible = (options_.flags & TUTTI_TEAM_REPRODUCIBLE) != 0,
                         .why_no_gpus = "the team has not used a GPU yet"},
               .loaded_topology = std::move(options_.loaded_topology)},
      router_(context_),
      dispatcher_(context_, router_, options_.device, mixes_memory(), [this] { return form(); }),
      courier_(context_, router_, mixes_memory()),
      has_key_(context_.membership.bootstrap.start == nullptr) {
  options_.membership = {};
  health().on_failure(std::move(options_.on_failure));
  context_.journal.answer_for(context_.control);
  for (const std::string& warning : context_.tuning.warnings) {
    if (rank() == 0) context_.log.warn_once(warning);
  }
  call_service().add(this, [this] {
    return std::max({dispatcher_.serve_calls(), courier_.serve_calls(), serve_hosts()});
  });
  watchdog_service().add(
      this, [this] { return dispatcher_.uses_gpu() ? watchdog_.look() : Need::nothing; });
  // Until there is a key, forming runs the caller's callbacks, which only the caller may do.
  set_up_service().add(this, [this] {
    return has_key_ ? std::max(dispatcher_.serve_set_up(), courier_.serve_set_up()) : Need::poll;
  });
}

Team::~Team() { stop_services(); }

// Without its threads a request would not move, and the peers would wait for their deadlines.
void Team::start_services() try {
  call_service().start();
  set_up_service().start();
} catch (...) {
  health().fail(current_error());
}

void Team::stop_services() {
  set_up_service().remove(this);
  call_service().remove(this);
  watchdog_service().remove(this);
}

// Ranks on other hosts cannot read the journal, and ask after this one while it is in no call.
Need Team::serve_hosts() {
  constexpr std::chrono::milliseconds kInterval{100};
  if (!context_.formed || context_.control.hosts() == 1 || closed_) return Need::nothing;
  if (const Clock::time_point now = Clock::now(); now >= next_mail_) {
    next_mail_ = now + kInterval;
    health().listen();
  }
  return Need::watch;
}

Task Team::form() {
  if (!has_key_) {
    co_await agree_on_key(context_.membership, context_.settings.interface);
    has_key_ = true;
  }
  co_await context_.control.open(context_.membership, context_.settings.interface);
  has_contacts_ = true;
  find_nodes(context_);
  if (context_.facts.nodes > 1) router_.rebuild_map();
  co_await compare_ranks(context_, options_.flags, options_.bad_setting, affinities_);
  note_ranks_on_host(static_cast<int>(affinities_.size()));
  crowded_ = count_cpus(affinities_) < std::ssize(affinities_);
  check_tune_file(context_, /*gpus_sought=*/false);
  co_await context_.journal.share(context_.control);
  context_.formed = true;
  if (context_.control.hosts() > 1) call_service().wake(Need::watch);
}

Situation Team::situation() {
  Situation situation = dispatcher_.situation();
  if (context_.formed) situation.affinities = affinities_;
  return situation;
}

std::vector<int> Team::survivors() {
  if (!context_.formed) refuse("the team has not formed, so its ranks are not known");
  return health().survivors();
}

void Team::record(const char* folder) {
  const std::string where = folder ? folder : context_.settings.record_folder;
  if (where.empty()) refuse("name a folder, or set TUTTI_RECORD_DIR");
  if (!context_.formed) refuse("the team has not formed, so none of its calls has begun");
  health().record(where);
}

Membership Team::membership_of(std::span<const int32_t> members, uint64_t tag) {
  if (!has_key_ || (context_.membership.master && !has_contacts_))
    fail(TUTTI_ERROR_ARGUMENT, "options.parent has not formed yet");
  std::vector<bool> listed(size());
  std::string list = fmt::format("{} {}:", context_.membership.key, tag);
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
  inherit_contacts(context_.membership, members, child);
  return child;
}

// In larger teams, few pairs ever exchange messages.
void Team::prepare(tutti_memory_t memory) {
  const OwnedRequest request = new_chore(Job::Kind::prepare, memory);
  run(*request);
  if (size() > kMostGpuRanks) return;
  courier_.connect_all(false, request->label(), waiter(*request));
  if (memory != TUTTI_MEMORY_HOST && !mixes_memory()) {
    dispatcher_.lend_gpu(*request);
    courier_.connect_all(true, request->label(), waiter(*request));
  }
  health().check();
}

bool Team::close(const std::function<void()>& become_alone) {
  health().listen();
  const OwnedRequest request = new_chore(Job::Kind::close);
  const Courier::Wait wait_until = waiter(*request);
  wait_until([&] { return courier_.idle(); });
  // The service threads end work that is stuck.
  try {
    if (has_unordered_graphs_) context_.gpu->finish_all();
    if (has_unticketed_work_ || (context_.message_gpu && health().failed())) {
      wait_until([&] {
        return WorkEnd::team_is_quiet(&context_) &&
               (!context_.message_gpu || context_.message_gpu->idle());
      });
    }
  } catch (...) {
    health().fail(current_error());
  }
  request->device_ticket = 0;
  request->form = Form::blocking;
  dispatcher_.submit(*request);
  wait_until([&] { return request->in_lanes == 0 && dispatcher_.host_is_idle(); });
  request->device_ticket = dispatcher_.announce();
  request->running = true;
  wait_until([&] { return has_ended(*request); });
  become_alone();
  closed_ = true;
  if (context_.settings.stats && rank() == 0) print_line(router_.statistics());
  parting_.leave(Diary::kLeft);
  context_.control.close();
  context_.membership.listener.reset();
  if (!context_.timeline.device_reached(request->device_ticket)) return false;

  stop_services();
  return true;
}

bool Team::can_free_at_once() const {
  return !context_.gpu || WorkEnd::gpu_is_quiet(context_.gpu->ordinal());
}

void Team::free_resources() {
  router_.free_channels();
  dispatcher_.let_go_of_gpu();
  courier_.let_go_of_gpu();
  context_.timeline.detach();
  context_.message_gpu.reset();
  context_.gpu.reset();
}

}  // namespace tutti
