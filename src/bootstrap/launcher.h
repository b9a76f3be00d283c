// Reads rank, size and job from the variables of torchrun, mpirun or srun, as a team is created.
#pragma once

#include "bootstrap/membership.h"
#include "support/settings.h"

namespace tutti {

// What a script sets for each rank.
inline constexpr const char* kScriptVariables[] = {"RANK", "WORLD_SIZE", "MASTER_PORT"};

// From the launcher's variables; a team of one where there are none. Each call gives the job's
// next team.
Membership membership_from_launcher(const Settings& settings);

// How many ranks the launcher has started on this host; 1 where none says.
int launched_on_host();

// Of a list such as "gpu[03-07,11],cpu1".
std::string first_slurm_host(std::string_view list);

// An allgather through the launcher's PMIx server. Throws TUTTI_ERROR_UNSUPPORTED where there is
// none.
tutti_bootstrap_t pmix_bootstrap(int size, std::shared_ptr<void>& context);

}  // namespace tutti
