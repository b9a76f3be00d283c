// Advice on the job: GPU sharing, peer access, CPU binding and costly settings.
#include <algorithm>

#include "report/advice.h"
#include "report/explain.h"
#include "select/link_model.h"

namespace tutti {
namespace {

using Ranks = std::vector<int>;

int cpus_in_both(const cpu_set_t& a, const cpu_set_t& b) {
  cpu_set_t both{};
  CPU_AND(&both, &a, &b);
  return CPU_COUNT(&both);
}

std::string on_shared_gpus(const TeamDescription& description) {
  const auto& gpus = description.facts.gpus;
  if (!gpus || gpus->max_on_one_gpu == 1) return "";
  if (gpus->time_sliced) {
    return "A GPU is time-sliced: several processes take turns on it, so each call waits for their "
           "turns. Give each rank its own GPU, or run them under MPS, as tutti_run does.";
  }
  return fmt::format(
      "{} ranks share one GPU, and so its SMs and its memory's bandwidth. Give each rank its own "
      "GPU, if there are enough.",
      gpus->max_on_one_gpu);
}

std::string on_peer_access(const TeamDescription& description) {
  const TeamFacts& facts = description.facts;
  std::vector<std::pair<int, int>> apart;
  for (int a = 0; facts.gpus && a < facts.size; ++a) {
    for (int b = a + 1; b < facts.size; ++b) {
      if (facts.node_of(a) == facts.node_of(b) && facts.gpus->link(a, b).kind == LinkKind::none)
        apart.emplace_back(a, b);
    }
  }
  if (apart.empty()) return "";
  return fmt::format(
      "The GPUs of ranks {} and {} have no peer access{}, so kernels cannot move data directly "
      "between them. Keep the team to linked GPUs (tutti_info -t), or find out why not with "
      "\"nvidia-smi topo -p2p r\".",
      apart.front().first, apart.front().second,
      apart.size() > 1 ? fmt::format(" (one of {} such pairs)", apart.size()) : "");
}

// An alltoall loads every path alike, so its busiest link is the one that the most pairs share.
std::string on_shared_links(const TeamDescription& description) {
  const std::optional<Fabric> fabric = Fabric::of(description.facts);
  if (!fabric || (fabric->has_peer_access() && fabric->worst_link() > LinkKind::pcie)) return "";
  const Fabric::Edge& link =
      *fabric->busiest(ModelledCall{TUTTI_ALLTOALL}.pairwise(fabric->size())).edge;
  if (link.kind <= Fabric::Edge::card) return "";
  return fmt::format(
      "The team is limited by {}, which carries about {:.0f} GB/s each way for all beneath it. "
      "Keep "
      "the teams that move the most, such as those of tensor parallelism, to one side of it "
      "(tutti_info -t).",
      name_of(link), link.rate / 1e9);
}

std::string on_crowded_nodes(const TeamDescription& description) {
  if (!description.affinities.empty() || !description.loaded_topology) return "";
  const TeamFacts& facts = description.facts;
  const auto ranks = std::max<ptrdiff_t>(std::ranges::count(facts.node_by_rank, 0), 1);
  const int cores = description.loaded_topology->nodes.front().cores;
  if (cores == 0 || ranks <= cores) return "";
  return fmt::format(
      "A node has {} ranks and {} cores, so a call waits for ranks that are not running. Start "
      "fewer ranks on it.",
      ranks, cores);
}

std::string on_binding(const TeamDescription& description) {
  const std::vector<Affinity>& all = description.affinities;
  constexpr std::string_view kBind =
      "Bind each rank to cores of its own, as tutti_run and \"mpirun --bind-to core\" do.";
  if (const int cpus = count_cpus(all); cpus < std::ssize(all)) {
    return fmt::format(
        "{} ranks of this host are confined to {} CPU{}, so a call waits for ranks that are not "
        "running. Start fewer ranks, or allow them more CPUs.",
        all.size(), cpus, cpus == 1 ? "" : "s");
  }
  Ranks unbound;
  for (const Affinity& mine : all) {
    const int cpus = CPU_COUNT(&mine.cpus);
    Ranks within;
    int overlapping = 0;
    for (const Affinity& other : all) {
      const int shared = cpus_in_both(mine.cpus, other.cpus);
      if (shared == CPU_COUNT(&other.cpus)) within.push_back(other.rank);
      overlapping += shared > 0 ? 1 : 0;
    }
    if (std::ssize(within) > cpus) {
      return fmt::format("The binding gives {} only {} CPU{} between them, so they take turns. {}",
                         name_ranks(within), cpus, cpus == 1 ? "" : "s", kBind);
    }
    if (cpus > 1 && overlapping > 1) unbound.push_back(mine.rank);
  }
  if (unbound.empty()) return "";
  return fmt::format(
      "The system may move {} onto another rank's CPU, as {} unbound, which lengthens the slowest "
      "calls. {}",
      name_ranks(unbound), unbound.size() == 1 ? "it is" : "they are", kBind);
}

std::string on_distant_gpus(const TeamDescription& description) {
  if (!description.facts.gpus || description.affinities.empty()) return "";
  const Topology& topology =
      description.loaded_topology ? *description.loaded_topology : this_machine();
  Ranks distant;
  for (const Affinity& each : description.affinities) {
    for (const Node& node : topology.nodes) {
      const auto gpu = std::ranges::find(
          node.gpus, description.facts.gpus->placements[each.rank].gpu, &GpuInfo::uuid);
      if (gpu != node.gpus.end() && is_far_from(*gpu, each.cpus)) distant.push_back(each.rank);
    }
  }
  if (distant.empty()) return "";
  return fmt::format(
      "The CPUs of {} are far from the GPU in use, which slows each launch. Bind each rank to the "
      "CPUs that tutti_info -t lists for its GPU, as tutti_run does.",
      name_ranks(distant));
}

void add_settings(const TeamDescription& description, std::vector<std::string>& advice) {
  const Settings& settings = description.settings;
  if (settings.check) {
    advice.emplace_back(
        "TUTTI_CHECK makes each collective wait on the host for all ranks. Unset it.");
  }
  if (settings.trace)
    advice.emplace_back("TUTTI_COLL_TRACE prints a line for each call. Unset it.");
  if (!description.facts.gpus) return;
  if (settings.max_sms > 0) {
    advice.push_back(fmt::format(
        "TUTTI_MAX_SMS, or the team's max_sms, holds each kernel to {} SMs, which can slow large "
        "calls. Unset it, unless your own kernels need the SMs more.",
        settings.max_sms));
  }
  if (const auto blocking = read_variable("CUDA_LAUNCH_BLOCKING");
      blocking && blocking->text == "1") {
    advice.emplace_back("CUDA_LAUNCH_BLOCKING makes each launch wait for its kernel. Unset it.");
  }
}

}  // namespace

std::vector<std::string> advice_on_the_job(const TeamDescription& description) {
  std::vector<std::string> advice;
  for (const auto topic : {on_shared_gpus, on_peer_access, on_shared_links, on_crowded_nodes,
                           on_binding, on_distant_gpus}) {
    if (std::string text = topic(description); !text.empty()) advice.push_back(std::move(text));
  }
  add_settings(description, advice);
  return advice;
}

}  // namespace tutti
