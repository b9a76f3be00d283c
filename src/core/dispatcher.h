// Takes a team's jobs in the order issued, and sees each to its algorithm.
//
// A call whose channel is open is issued at once: onto a stream, or into the host lane, which it
// skips if that is empty and it ends within a few polls. One that needs set-up waits in the set-up
// lane, and so does every call behind it.
#pragma once

#include <atomic>
#include <functional>

#include "core/election.h"
#include "core/lane.h"
#include "core/profiler_range.h"
#include "core/request.h"
#include "core/router.h"

namespace tutti {

class Dispatcher {
 public:
  // `form` makes the task that joins the ranks.
  Dispatcher(TeamContext& team, Router& router, int device, bool votes, std::function<Task()> form);

  // Refuses the whole request, or takes it. Never waits for a peer.
  void submit(Request& request);
  // Takes a blocking call on host memory again by the route that it last took, if that still holds.
  bool repeat(Job& job);

  // For a caller's thread. True if anything moved.
  bool drive();
  // For the two service threads.
  Need serve_calls();
  Need serve_set_up();

  // Opens `message_gpu` for the messages of `request`, taking a GPU if the team has none.
  void lend_gpu(const Request& request);
  // After that, refuses them if a buffer or the stream belongs to another GPU.
  void check_messages(const Request& request) const;
  // The ticket that the host sees once all device work so far has ended.
  uint64_t announce();
  bool host_is_idle() const { return host_lane_.empty(); }
  bool uses_gpu() const { return uses_gpu_; }
  Situation situation();
  // Once all calls have ended.
  void let_go_of_gpu() { election_.free_stage(); }

 private:
  int guess_gpu(const Request& request, const void* data) const;
  void find_gpu(Job& job) const;
  void check(Job& job, int& device);
  void check_stream(const Request& request, int device) const;
  void issue(Job& job);
  void enqueue(Job& job, const Launch& launch);
  void issue_captured(Job& job);
  void issue_eager(Job& job);
  void issue_on_stream(Job& job);
  void show_host_jobs(tutti_stream_t stream);
  void issue_on_host(Job& job);
  void note(Job& job);
  void note_gpu();

  bool advance_set_up();
  bool advance_host();
  Task do_chore(Job& job);
  Task elect(Job& job, bool& has_run);
  Task set_up_and_issue(Job& job);
  Task begin_on_host(Job& job);
  template <class Done>
  Task behind_calls(Done done);
  Task run_on_host(Job& job);
  Task drain();

  TeamContext& team_;
  Router& router_;
  const bool votes_;
  std::function<Task()> form_;

  // Its mutex also guards the router, the issuing side of the timeline and these four. The host
  // lane has its own, because a launch can block until the host lane moves.
  Lane<Job> set_up_lane_;
  int device_;
  uint64_t calls_ = 0;
  uint64_t era_ = 1;  // routes change only in the set-up lane, and each job there ends an era
  Election election_;
  Lane<Job> host_lane_;
  std::optional<ProfilerRange> host_range_;  // of the job that it runs

  // Device calls in the host lane. They issue copies as they go, which a stream that waited for
  // them could block, so no later call is issued meanwhile.
  std::atomic<int> copying_ = 0;
  std::atomic<bool> uses_gpu_ = false;
  std::atomic<bool> lent_gpu_ = false;
};

}  // namespace tutti
