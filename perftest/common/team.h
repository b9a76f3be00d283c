// Owners of Tutti's handles, and the host collectives that keep a benchmark's ranks in step.
#pragma once

#include <tutti/tutti.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace tutti::perftest {

// Throws the library's error message.
void check(tutti_status_t status);
std::string library_report(const tutti_query_t& query);

struct HandleDeleter {
  void operator()(tutti_team_t* team) const { tutti_team_destroy(team); }
  void operator()(tutti_request_t* request) const { tutti_request_free(request); }
};
using Team = std::unique_ptr<tutti_team_t, HandleDeleter>;
using Request = std::unique_ptr<tutti_request_t, HandleDeleter>;

// As tutti_prepare and tutti_call, but a send stands for `sendrecv`.
Request prepare(tutti_team_t* team, const tutti_call_t& call);
void call_once(tutti_team_t* team, const tutti_call_t& call, tutti_stream_t stream);

// All ranks of the run. Their bookkeeping has a team of its own, so that it neither shows in the
// timed team's statistics nor depends on the transports that the user left to that one.
class World {
 public:
  // `options` says who the ranks are.
  explicit World(tutti_team_options_t options);
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  int32_t rank() const { return tutti_team_rank(team_.get()); }
  int32_t size() const { return tutti_team_size(team_.get()); }

  // The team to time: the same ranks, with the user's settings and then `tune`.
  Team make_team(const char* name, const char* tune = nullptr);

  void barrier();
  Request start_allgather(const void* mine, void* all, size_t bytes);

  template <class Value>
  std::vector<Value> allgather(const Value& mine) {
    std::vector<Value> all(size());
    check(
        tutti_allgather(team_.get(), &mine, all.data(), sizeof mine, TUTTI_UINT8, TUTTI_NO_STREAM));
    return all;
  }

  // The greatest of the ranks' times.
  double slowest(double mine) { return std::ranges::max(allgather(mine)); }

  // Each rank's values in turn. All have as many.
  template <class Value>
  std::vector<Value> concatenate(const std::vector<Value>& mine) {
    std::vector<Value> all(mine.size() * size());
    check(tutti_wait(start_allgather(mine.data(), all.data(), mine.size() * sizeof(Value)).get()));
    return all;
  }

  // The lowest rank's error that is not empty, with that rank named unless all agree.
  std::string first_error(const std::string& mine);
  // Runs `step`, and returns what it threw on any rank; "" if it threw on none.
  std::string attempt(const std::function<void()>& step);
  // Runs `step`; if it throws on any rank, all ranks throw a UsageError.
  void require(const std::function<void()>& step);

  // Rank 0 writes to stdout and flushes, so that a later crash loses nothing.
  void print(const std::string& text) const;

  // `progress` runs while this rank waits for the others. It may be empty.
  void while_waiting(std::function<void()> progress) { progress_ = std::move(progress); }

 private:
  std::function<void()> progress_;
  Team team_;
};

}  // namespace tutti::perftest
