// Making, asking and ending teams.
#include <cmath>

#include "api/boundary.h"
#include "bootstrap/id_server.h"
#include "bootstrap/launcher.h"
#include "select/transport_list.h"
#include "select/tune_file.h"
#include "support/text.h"

namespace tutti {
namespace {

// `parent` is the team of `given.parent`.
Membership read_membership(const tutti_team_options_t& given, Team* parent,
                           const Settings& settings) {
  const int sources = !!given.id + !!given.bootstrap.start + !!given.parent;
  if (sources > 1) refuse("options takes one of id, bootstrap and parent");
  if (sources == 0) {
    if (given.size == 0 && given.rank == 0 && !given.members)
      return membership_from_launcher(settings);
    refuse("options.rank, size and members need an id, a bootstrap or a parent");
  }
  if (given.size < 1 || given.size > kMaxRanks) {
    refuse("options.size is {}, and a team has 1 to {} ranks", given.size, kMaxRanks);
  }
  if (parent) {
    const std::span members(&required(given.members, "options.members"), given.size);
    return parent->membership_of(members, given.tag);
  }
  if (given.rank < 0 || given.rank >= given.size) {
    refuse("options.rank is {}, and the team has ranks 0 to {}", given.rank, given.size - 1);
  }
  Membership membership{given.rank, given.size, 0, given.bootstrap};
  if (given.id && spans_hosts(*given.id)) {
    meet_at(*given.id, membership, settings.timeout);
  } else if (given.id) {
    membership.key = key_of(*given.id);
  }
  return membership;
}

std::optional<Variable> text_option(const char* name, const char* text) {
  if (!text || trim(text).empty()) return std::nullopt;
  return Variable{name, text};
}

tutti_team_options_t options_or_defaults(const tutti_team_options_t* pointer) {
  if (!pointer) return tutti_team_defaults();
  tutti_team_options_t options = read_struct(pointer, "options", "tutti_team_defaults");
  options.struct_size = sizeof options;
  return options;
}

TeamOptions read_options(const tutti_team_options_t& given, Team* parent) {
  constexpr uint64_t kFlags = TUTTI_TEAM_REPRODUCIBLE | TUTTI_TEAM_MIXED_MEMORY |
                              TUTTI_TEAM_NO_DEFAULT_TIMEOUT | TUTTI_TEAM_HOLD_STREAMS |
                              TUTTI_TEAM_LAZY_CONNECT | TUTTI_TEAM_RUN_AHEAD;
  if (const uint64_t unknown = given.flags & ~kFlags)
    refuse("options.flags has unknown bits ({:#x})", unknown);
  if (given.device < -1) refuse("options.device is {}", given.device);
  if (given.max_sms < 0) refuse("options.max_sms is {}", given.max_sms);

  const std::string_view prefix = given.ucc_prefix ? given.ucc_prefix : "";
  // One host's files and variables may differ from the others', which would wait for its ranks.
  std::string bad_setting;
  Settings settings = read_settings(prefix, &bad_setting);
  if (!parent) {  // which has warned of them
    for (const std::string& each : stray_variables(kTransportNames))
      Log(settings.log_level).warn_once(each);
  }
  if ((given.flags & TUTTI_TEAM_NO_DEFAULT_TIMEOUT) != 0 && !read_variable("TUTTI_TIMEOUT"))
    settings.timeout = INFINITY;
  settings.timeout = seconds_of(given.timeout, settings.timeout);
  if (given.max_sms > 0) settings.max_sms = given.max_sms;
  if (auto list = text_option("options.transports", given.transports)) settings.transports = list;
  if (const auto name = text_option("options.interface_name", given.interface_name))
    settings.interface = trim(name->text);
  const bool world = !given.id && !given.bootstrap.start && !given.parent;
  // Field by field: g++ 12 can destroy an aggregate's members twice if a later one throws.
  TeamOptions options{.flags = given.flags,
                      .device = given.device,
                      .progress = given.progress,
                      .progress_context = given.progress_context};
  if (given.on_failure) {
    options.on_failure = [call = given.on_failure, context = given.failure_context](
                             const Error& why) { call(context, why.status(), why.what()); };
  }
  options.membership = read_membership(given, parent, settings);
  if (parent) options.job_rank = parent->job_rank();
  if (!parent) options.membership.secret = settings.secret;
  options.name = fmt::format("{:.100}", given.name ? given.name : world ? "world" : "unnamed");
  const std::vector<TransportTraits> traits = default_platform().traits();
  try {
    options.tuning =
        read_tuning(traits, settings.transports, text_option("options.tune", given.tune), prefix);
    if (!settings.topology_file.empty())
      options.loaded_topology = load_topology(settings.topology_file);
    if (!settings.tune_file.empty()) load_tune_file(traits, settings.tune_file, options.tuning);
  } catch (const Error& error) {
    if (bad_setting.empty()) bad_setting = error.what();
  }
  options.bad_setting = std::move(bad_setting);
  options.settings = std::move(settings);
  return options;
}

// The caller keeps `parent` in use. Taking it anew would fail once its destruction has begun.
std::unique_ptr<Team> new_team(const tutti_team_options_t& given, Team* parent,
                               ParentTeam::Lifetime lifetime) {
  auto team = std::make_unique<Team>(default_platform(), read_options(given, parent));
  if (parent)
    team->status().watchdog().watch_parent(parent->status().watchdog(),
                                           {given.members, given.members + given.size}, lifetime);
  return team;
}

std::unique_ptr<Team> new_team(const tutti_team_options_t* options) {
  const tutti_team_options_t given = options_or_defaults(options);
  std::optional<TeamInUse> parent;
  if (given.parent) parent.emplace(given.parent, TeamInUse::kNewWork);
  return new_team(given, parent ? &**parent : nullptr, ParentTeam::kMayFail);
}

tutti_team_t* form(std::unique_ptr<Team> team) {
  team->enqueue().run(*team->enqueue().new_team_op(CollOp::Kind::form));
  return new_handle(std::move(team));
}

void check_named(tutti_memory_t memory) {
  if (name_of(memory).empty() || memory == TUTTI_MEMORY_DETECT)
    refuse("memory is {}; name host or CUDA memory", int{memory});
}

// Collective. The ranks of `parent` that have this color, in their new order.
std::vector<int32_t> ranks_of_color(Team& parent, int32_t color, int32_t key) {
  std::vector<std::array<int32_t, 3>> all(parent.size());
  std::array<int32_t, 3> mine = {color, key, parent.rank()};
  tutti_call_t call = tutti_call_of(TUTTI_ALLGATHER);
  call.input = {.data = &mine, .count = 3, .type = TUTTI_INT32};
  call.output = {.data = all.data(), .count = 3 * std::ssize(all), .type = TUTTI_INT32};
  const OwnedRequest request = parent.enqueue().new_request();
  parent.enqueue().add(*request, call);
  parent.enqueue().run(*request);
  std::ranges::sort(all);
  std::vector<int32_t> members;
  for (const auto& [its_color, its_key, rank] : all) {
    if (its_color == color) members.push_back(rank);
  }
  return members;
}

}  // namespace
}  // namespace tutti

using namespace tutti;

tutti_status_t tutti_id_create(tutti_id_t* id) {
  return guarded([&] { required(id, "id") = make_id(); });
}

tutti_status_t tutti_id_create_for_hosts(const char* interface_name, tutti_id_t* id) {
  return guarded([&] {
    tutti_id_t& made = required(id, "id");
    std::optional<Variable> name = text_option("interface_name", interface_name);
    if (!name) name = read_variable("TUTTI_INTERFACE");
    made = make_id_for_hosts(name ? std::string(trim(name->text)) : "");
  });
}

tutti_status_t tutti_team_create(const tutti_team_options_t* options, tutti_team_t** team) {
  return guarded([&] {
    required(team, "team") = nullptr;
    *team = form(new_team(options));
  });
}

tutti_status_t tutti_team_create_async(const tutti_team_options_t* options, tutti_team_t** team,
                                       tutti_request_t** formed) {
  return guarded([&] {
    required(team, "team") = nullptr;
    required(formed, "formed") = nullptr;
    std::unique_ptr<Team> made = new_team(options);
    OwnedRequest request = made->enqueue().new_team_op(CollOp::Kind::form);
    made->enqueue().start(*request, TUTTI_NO_STREAM);  // NOLINT(*-int-to-ptr)
    *team = new_handle(std::move(made));
    *formed = give_to_caller(**team, std::move(request));
  });
}

tutti_status_t tutti_team_split(tutti_team_t* parent, int32_t color, int32_t key,
                                const tutti_team_options_t* options, tutti_team_t** team) {
  return guarded([&] {
    required(team, "team") = nullptr;
    tutti_team_options_t child = options_or_defaults(options);
    if (child.id || child.bootstrap.start || child.parent || child.members)
      refuse("a split takes no id, bootstrap, parent or members");
    const TeamInUse in_use(parent, TeamInUse::kNewWork);
    const std::vector<int32_t> members = ranks_of_color(*in_use, color, key);
    if (color < 0) return;
    child.parent = parent;
    child.members = members.data();
    child.size = static_cast<int32_t>(members.size());
    *team = form(new_team(child, &*in_use, ParentTeam::kMustLast));
  });
}

tutti_status_t tutti_team_prepare(tutti_team_t* team, tutti_memory_t memory) {
  return guarded([&] {
    check_named(memory);
    const TeamInUse in_use(team, TeamInUse::kNewWork);
    in_use->enqueue().run(*in_use->enqueue().new_team_op(CollOp::Kind::prepare, memory));
  });
}

tutti_status_t tutti_team_prepare_async(tutti_team_t* team, tutti_memory_t memory,
                                        tutti_request_t** prepared) {
  return guarded([&] {
    required(prepared, "prepared") = nullptr;
    check_named(memory);
    const TeamInUse in_use(team, TeamInUse::kNewWork);
    OwnedRequest request = in_use->enqueue().new_team_op(CollOp::Kind::prepare, memory);
    in_use->enqueue().start(*request, TUTTI_NO_STREAM);  // NOLINT(*-int-to-ptr)
    *prepared = give_to_caller(*team, std::move(request));
  });
}

tutti_status_t tutti_team_connect(tutti_team_t* team, const int32_t* peers, size_t count,
                                  tutti_memory_t memory) {
  return guarded([&] {
    check_named(memory);
    const TeamInUse in_use(team, TeamInUse::kNewWork);
    if (count > 0) in_use->enqueue().connect({&required(peers, "peers"), count}, memory);
  });
}

tutti_status_t tutti_team_destroy(tutti_team_t* team) {
  return guarded([&] {
    if (team) destroy_handle(team);
  });
}

tutti_status_t tutti_team_abort(tutti_team_t* team) {
  return guarded([&] {
    const TeamInUse in_use(team, TeamInUse::kOther);
    in_use->status().hold_streams(false);
    in_use->status().fail({TUTTI_ERROR_ABORTED, "the team was aborted"});
  });
}

tutti_status_t tutti_team_status(const tutti_team_t* team) {
  return guarded([&] {
    const TeamInUse in_use(team, TeamInUse::kOther);
    in_use->status().listen();
    in_use->status().check();
  });
}

tutti_status_t tutti_team_survivors(const tutti_team_t* team, int32_t* ranks, int32_t* count) {
  return guarded([&] {
    required(ranks, "ranks");
    required(count, "count") = 0;
    const std::vector<int> survivors = TeamInUse(team, TeamInUse::kOther)->survivors();
    *count = static_cast<int32_t>(std::ranges::copy(survivors, ranks).out - ranks);
  });
}

tutti_status_t tutti_team_record(const tutti_team_t* team, const char* folder) {
  return guarded([&] { TeamInUse(team, TeamInUse::kOther)->record(folder); });
}

int32_t tutti_team_rank(const tutti_team_t* team) { return team ? team->rank : -1; }
int32_t tutti_team_size(const tutti_team_t* team) { return team ? team->size : -1; }

const char* tutti_team_last_choice(const tutti_team_t* team) {
  if (!team || is_inherited(*team)) return "";
  const Gate::Pass pass(const_cast<tutti_team_t*>(team)->other_uses);
  return pass ? team->team->last_choice() : "";
}
