#include "tl/cuda/kernel_launcher.h"

#include "core/transport/copy_server.h"
#include "core/transport/epilogue.h"
#include "core/transport/team_topology.h"
#include "memory/input_scale.h"
#include "support/error.h"
#include "tl/cuda/channel.h"
#include "tl/cuda/kernels.h"
#include "tl/cuda/plan.h"

namespace tutti::cuda_tl {

namespace {

CUfunction function_of(const void* kernel) {
  CUfunction function = nullptr;
  check(cudaGetFuncBySymbol(&function, kernel), "load Tutti's kernels");
  return function;
}

// By the driver, which is some tenths of a microsecond quicker than the runtime. A programmatic
// dependent launch hides the launch behind the end of the stream's previous kernel.
// In the remote memory-sync domain, as NCCL launches, other kernels' fences and ends need not wait
// for this one's writes to cross a link.
void start(CUfunction function, Grid grid, void** arguments, tutti_stream_t stream, bool is_early,
           bool is_remote) {
  std::array<CUlaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (is_early) {
    attributes[count++] = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                           .value = {.programmaticStreamSerializationAllowed = 1}};
  }
  if (is_remote) {
    attributes[count++] = {.id = CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN,
                           .value = {.memSyncDomain = CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE}};
  }
  const CUlaunchConfig config{grid.blocks, 1, 1,      grid.threads,      1,
                              1,           0, stream, attributes.data(), count};
  check(driver().cuLaunchKernelEx(&config, function, arguments, nullptr),
        "launch a kernel on the stream");
}

// For a kernel with one parameter, which belongs to no channel.
void start_alone(const TeamView& team, tutti_stream_t stream, const void* kernel, Grid grid,
                 const void* parameter) {
  void* argument = const_cast<void*>(parameter);
  const auto launch = [&] {
    start(function_of(kernel), grid, &argument, stream, team.device.launches_early(), false);
  };
  team.device.gpu().with_current(std::cref(launch));
}

// A local step waits for no peer, so its blocks need no lease. With so many, a block
// mostly has one row, and an SM's blocks load and compute at different times.
int local_blocks(const TeamView& team) {
  constexpr int kMaxLocalBlocks = 4096;
  return team.info.settings.max_sms > 0 ? team.info.settings.max_sms : kMaxLocalBlocks;
}

// Under MPS the ranks of the job's other teams share the GPU too.
int mps_clients(const GpuLayout& gpus) {
  int visible = 0;
  check(cudaGetDeviceCount(&visible), "count the GPUs");
  std::set<std::string_view> in_team;
  for (const RankPlacement& each : gpus.placements) in_team.insert(each.gpu);
  return static_cast<int>(divide_up(ranks_on_host(), std::max<size_t>(visible, in_team.size())));
}

}  // namespace

// Code for an older GPU, also where the driver has compiled it for this one, would not wait after
// an early launch.
bool load_kernels(Gpu& gpu) {
  int driver_version = 0;
  check(cudaDriverGetVersion(&driver_version), "read the driver's version");
  bool early = driver_version >= 12030;  // the first that can capture such a launch
  gpu.with_current([&] {
    for (const void* kernel : all_kernels()) {
      cudaFuncAttributes attributes{};
      check(cudaFuncGetAttributes(&attributes, kernel), "load Tutti's kernels");
      early &= attributes.ptxVersion >= 90;
    }
  });
  return early;
}

void launch_epilogue(const TeamView& team, tutti_stream_t stream, const Epilogue& epilogue) {
  start_alone(team, stream, epilogue_kernel(), {1, 128}, &epilogue);
}

void launch_copy_server(const TeamView& team, tutti_stream_t stream, const CopyServer& server) {
  start_alone(team, stream, copy_server_kernel(), {CopyServer::kBlocks, kMaxThreads}, &server);
}

void launch_norm(const TeamView& team, tutti_stream_t stream, const Norm& norm) {
  NormArgs args{norm};
  const Grid grid = plan_local_norm(args, local_blocks(team));
  start_alone(team, stream, local_norm_kernel(norm.type, args.piece_cells), grid, &args);
}

void launch_widening(const TeamView& team, tutti_stream_t stream, const Widening& widening) {
  start_alone(team, stream, widening_kernel(), plan_widening(widening, local_blocks(team)),
              &widening);
}

void launch_scale(const TeamView& team, tutti_stream_t stream, const InputScale& step) {
  const size_t blocks = step.rows * divide_up(step.row_bytes, kMaxThreads * kVectorBytes);
  const auto most = static_cast<uint32_t>(std::min<size_t>(blocks, local_blocks(team)));
  start_alone(team, stream, scale_kernel(), {most, kMaxThreads}, &step);
}

Room KernelLauncher::load(const GpuLayout& gpus, int ranks_on_gpu) {
  const auto scope = context_.enter();
  const Settings& settings = team_.info.settings;
  const std::string uuid = team_.device.gpu().uuid();
  if (!budget_) {
    sms_ = context_.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    has_domains_ = context_.attribute(CU_DEVICE_ATTRIBUTE_MEM_SYNC_DOMAIN_COUNT) > 1;
    for (const void* kernel : all_kernels()) {
      functions_[kernel] = function_of(kernel);
      int fit = 0;
      check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&fit, kernel, kMaxThreads, 0),
            "size the grid");
      on_one_sm_ = std::min(on_one_sm_, fit);
    }
    under_mps_ = team_.device.gpu().under_mps();
    is_thread_ = std::ranges::count_if(gpus.placements, [&](const RankPlacement& each) {
                   return each.process == process_key() && each.gpu == uuid;
                 }) > 1;
    budget_ =
        BlockBudget::of(team_.device.gpu().ordinal(), is_thread_ ? team_.info.whole->rank : -1);
  }
  if (under_mps_) ranks_on_gpu = std::max(ranks_on_gpu, mps_clients(gpus));
  sharers_ = std::max(sharers_.load(), ranks_on_gpu);
  const int blocks = std::max(1, sms_ * on_one_sm_ / (ranks_on_gpu * settings.concurrent_teams));
  return {settings.max_sms > 0 ? std::min(blocks, settings.max_sms) : blocks, max_ungated()};
}

// The GPU gives each block an SM of its own while there are any. cuBLAS's kernels need whole SMs,
// up to 8 in one cluster, and so in one GPC of about 16. Some GPC has that many free while the
// ranks that wait hold less than half of the GPU. Ranks that time-slice it never hold any.
int KernelLauncher::max_ungated(const StreamInfo& context) const {
  const int others = sharers_.load(std::memory_order_relaxed) - 1;
  if (others == 0 || !(under_mps_ || is_thread_)) return kMaxGrid;
  return std::max(1, ((context.green_sms > 0 ? context.green_sms : sms_) - 1) / 2 / others);
}

int KernelLauncher::lease_ungated(const std::shared_ptr<CompletionEvent>& end,
                                  const StreamInfo& context, bool captured, int wanted) const {
  const int capacity = max_ungated(context);
  if (capacity == kMaxGrid) return wanted;
  return std::max(1, budget_->lease({end, context.id, context.green, captured, capacity,
                                     std::min(wanted, capacity), true}));
}

bool KernelLauncher::needs_gate(const Launch& launch, int blocks) const {
  const int wanted = blocks > max_ungated(launch.context) ? 1 : blocks;
  return lease_ungated(launch.end, launch.context, launch.ticket == 0, wanted) < blocks;
}

int KernelLauncher::lease(const std::shared_ptr<CompletionEvent>& end, const StreamInfo& context,
                          bool captured, int wanted) const {
  const int sms = context.green_sms > 0 ? context.green_sms : sms_;
  int capacity = sms * on_one_sm_ / sharers_.load(std::memory_order_relaxed);
  // A lease leaves a third to other teams, unless the user has said that there are none.
  if (team_.info.settings.concurrent_teams == 1) capacity += divide_up(capacity, 2);
  return budget_->lease({end, context.id, context.green, captured, capacity, wanted});
}

void KernelLauncher::launch(const void* kernel, Grid grid, void** arguments,
                            tutti_stream_t stream) const {
  const auto scope = context_.enter();
  start(functions_.at(kernel), grid, arguments, stream, team_.device.launches_early(),
        has_domains_);
}

}  // namespace tutti::cuda_tl
