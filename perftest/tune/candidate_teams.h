// For one kind of memory: the buffers, and a team for each candidate that forces it.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "common/test_case.h"
#include "tune/budget.h"
#include "tune/options.h"
#include "tune/series.h"

namespace tutti::perftest::tune {

// The teams whose score maps say what would be chosen.
class Maps {
 public:
  // Collective. Takes the tuning file and the tune strings out of the environment, so that what is
  // measured and written does not depend on them.
  explicit Maps(World& world);

  tutti_team_t* present() const { return present_.get(); }
  tutti_team_t* defaults() const { return defaults_ ? defaults_.get() : present(); }
  // The variables that set the two apart, as "NAME=value".
  const Words& variables() const { return variables_; }

 private:
  Team present_;
  Team defaults_;
  Words variables_;
};

// As "cuda/ring", the best first.
Words candidates_of(tutti_team_t* team, const Series& series, int64_t count);

// All that takes a Budget is collective.
class CandidateTeams {
 public:
  CandidateTeams(World& world, Budget& budget, const Maps& maps, std::unique_ptr<Device> device,
                 Form form);

  Device& device() { return *device_; }
  Form form() const { return form_; }
  // Has room for `spec`, and keeps its address until a larger one is asked for.
  Workspace& workspace_for(const CallSpec& spec);

  // Null for a candidate whose set-up the budget has no room for, unless it is `essential`.
  tutti_team_t* team_for(const std::string& candidate, bool essential);
  const std::set<std::string>& left_out() const { return left_out_; }

  // Makes `calls` calls back to back, and returns the slowest rank's microseconds a call.
  double time_eager(tutti_team_t* team, const tutti_call_t& call, int64_t calls);
  // Each run of the result is a round in this object's form, and returns the same.
  std::function<double()> make_round(tutti_team_t* team, const tutti_call_t& call, int64_t calls);

 private:
  double time(tutti_team_t* team, int64_t repeats, const std::function<void()>& work);

  World& world_;
  Budget& budget_;
  std::unique_ptr<Device> device_;
  Form form_;
  Workspace workspace_;
  size_t room_ = 0;                               // that both its buffers have, on all ranks
  std::map<std::string, double> set_up_seconds_;  // of each transport's latest team
  std::set<std::string> left_out_;
  std::map<std::string, Team> teams_;  // end before the buffers that their calls use
};

}  // namespace tutti::perftest::tune
