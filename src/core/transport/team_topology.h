// The two things that a team's ranks find out together: that they belong together, when the team
// forms, and where their GPUs are, when it first uses them.
#pragma once

#include "core/transport/transport.h"
#include "report/team_description.h"

namespace tutti {

struct TeamState;

// Sets the nodes in `team.facts`, once its control is open. Involves no other rank.
void find_nodes(TeamState& team);

// Throws TUTTI_ERROR_SETTING where any rank has a `bad_setting`, and TUTTI_ERROR_MISMATCH unless
// all ranks will make the same choices. `on_host` gets the ranks of this host.
Task compare_ranks(TeamState& team, uint64_t flags, const std::string& bad_setting,
                   std::vector<Affinity>& on_host);

// Warns, once a process, of a tuning file from another topology. Involves no other rank.
void check_tune_file(const TeamState& team, bool gpus_sought);

// This process, as in a RankPlacement.
uint64_t process_key();

// How many processes of the job are on this host, as far as its launcher and its teams have shown.
void note_ranks_on_host(int ranks);
int ranks_on_host();

// Sets `team.facts.gpus` on all ranks, or else `why_no_gpus`.
Task discover_gpus(TeamState& team, int ordinal);
// The same for two ranks, whose GPUs are attached.
Task discover_gpus(Pair& pair);

}  // namespace tutti
