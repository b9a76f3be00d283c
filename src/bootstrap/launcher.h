// Reads rank, size and job from the variables of torchrun, mpirun, srun or mpiexec, as a team is
// created.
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

// Allgathers through the launcher's PMIx server, and through MPICH's mpiexec. They throw where that
// is not there. Neither can tell two teams' allgathers apart.
tutti_bootstrap_t pmix_bootstrap(int size, std::shared_ptr<void>& context);
tutti_bootstrap_t pmi_bootstrap(int rank, int size, std::shared_ptr<void>& context);

}  // namespace tutti
