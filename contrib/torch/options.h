// What a group is made with. Programs pass it as `pg_options`.
#pragma once

#include <string>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <vector>

#include "timeout.h"

namespace tutti_torch {

struct GroupOptions : c10d::Backend::Options {
  GroupOptions() : c10d::Backend::Options("tutti") {}

  // As errors and records have it. The description comes first, as long names are cut.
  std::string team_name() const {
    if (group_desc == "default_pg") return "world";
    if (group_desc.empty() || group_desc == "undefined") return group_name;
    return c10::str(group_desc, ":", group_name);
  }

  // For a group of some of this one's ranks.
  GroupOptions among(const std::vector<int>& members) const {
    GroupOptions part = *this;
    part.global_ranks_in_group.clear();
    for (const int rank : members)
      part.global_ranks_in_group.push_back(global_ranks_in_group.at(rank));
    return part;
  }

  int max_sms = 0;
  bool ends_process = false;  // when CUDA calls fail
};

}  // namespace tutti_torch
