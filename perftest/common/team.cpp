#include "common/team.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <numeric>

#include "common/collectives.h"
#include "common/errors.h"

namespace tutti::perftest {
namespace {

Team create(const tutti_team_options_t& options) {
  tutti_team_t* team = nullptr;
  check(tutti_team_create(&options, &team));
  return Team(team);
}

}  // namespace

void check(tutti_status_t status) {
  if (status == TUTTI_ERROR_UNSUPPORTED) throw UsageError(tutti_last_error());
  if (status < 0) throw Failure(tutti_last_error());
}

std::string library_report(const tutti_query_t& query) {
  const char* text = nullptr;
  check(tutti_report(&query, &text));
  return text;
}

Request prepare(tutti_team_t* team, const tutti_call_t& call) {
  tutti_request_t* request = nullptr;
  std::array<tutti_call_t, 2> calls = {call, call};
  calls[1].collective = TUTTI_RECV;
  calls[1].peer = previous_rank(tutti_team_rank(team), tutti_team_size(team));
  check(tutti_prepare(team, calls.data(), call.collective == TUTTI_SEND ? 2 : 1, &request));
  return Request(request);
}

void call_once(tutti_team_t* team, const tutti_call_t& call, tutti_stream_t stream) {
  if (call.collective != TUTTI_SEND) return check(tutti_call(team, &call, stream));
  const Request request = prepare(team, call);
  check(tutti_start(request.get(), stream));
  if (stream == TUTTI_NO_STREAM) check(tutti_wait(request.get()));
}

World::World(tutti_team_options_t options) {
  options.name = "bookkeeping";
  options.transports = "all";
  options.progress_context = &progress_;
  options.progress = [](void* context) {
    if (const auto& progress = *static_cast<std::function<void()>*>(context)) progress();
  };
  team_ = create(options);
}

Team World::make_team(const char* name, const char* tune) {
  std::vector<int32_t> members(size());
  std::iota(members.begin(), members.end(), 0);
  tutti_team_options_t options = tutti_team_defaults();
  options.parent = team_.get();
  options.members = members.data();
  options.size = size();
  options.name = name;
  options.tune = tune;
  return create(options);
}

void World::barrier() { check(tutti_barrier(team_.get(), TUTTI_NO_STREAM)); }

Request World::start_allgather(const void* mine, void* all, size_t bytes) {
  const auto count = static_cast<int64_t>(bytes);
  tutti_call_t call = tutti_call_of(TUTTI_ALLGATHER);
  call.input = tutti_buffer_t{.data = const_cast<void*>(mine), .count = count, .type = TUTTI_UINT8};
  call.output = tutti_buffer_t{.data = all, .count = count * size(), .type = TUTTI_UINT8};
  Request request = prepare(team_.get(), call);
  check(tutti_start(request.get(), TUTTI_NO_STREAM));
  return request;
}

std::string World::first_error(const std::string& mine) {
  std::array<char, 512> text{};
  mine.copy(text.data(), text.size() - 1);
  const auto all = allgather(text);
  if (std::ranges::count(all, all.front()) == size()) return all.front().data();
  const auto first = std::ranges::find_if(all, [](const auto& each) { return each[0] != '\0'; });
  return fmt::format("rank {}: {}", first - all.begin(), first->data());
}

std::string World::attempt(const std::function<void()>& step) {
  std::string message;
  try {
    step();
  } catch (const std::exception& error) {
    message = error.what();
  }
  return first_error(message);
}

void World::require(const std::function<void()>& step) {
  if (const std::string message = attempt(step); !message.empty()) throw UsageError(message);
}

void World::print(const std::string& text) const {
  if (rank() != 0) return;
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    throw Failure("cannot write the results to standard output");
  }
}

}  // namespace tutti::perftest
