// Which CPUs each rank gets.
#pragma once

#include <set>
#include <string_view>
#include <vector>

namespace tutti::launcher {

// The kernel's numbers of hardware threads.
using Cpus = std::set<int>;

// From the kernel's list form, as "0-15,32-47". Empty if `list` is anything else.
Cpus parse_cpus(std::string_view list);

// The CPUs that this process may use, core by core.
std::vector<Cpus> allowed_cores();

// Disjoint shares of `cores`, one for each rank, from the CPUs that are `nearby` to that rank
// (empty for anywhere). Where those cannot be shared out, nearness is dropped. No shares at all
// where ranks outnumber CPUs.
std::vector<Cpus> assign_cpus(const std::vector<Cpus>& cores, const std::vector<Cpus>& nearby);

bool bind_to(const Cpus& cpus);

}  // namespace tutti::launcher
