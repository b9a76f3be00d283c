// A model of GPUs with no peer access: each stream is a thread that works through a queue.
#include <condition_variable>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "core/transport/copy_server_body.h"
#include "core/transport/host_staging.h"
#include "memory/input_scale.h"
#include "memory/norm.h"
#include "tests/device/device.h"
#include "tests/device/model.h"
#include "tl/cuda/algorithms/copy_engine.h"

// The model runs the epilogue and the copy server in blocks of one thread.
namespace tutti::device {

uint32_t thread_index() { return 0; }
uint32_t block_threads() { return 1; }
void sync_block() {}
bool sync_any(bool mine) { return mine; }
void spin_pause() { std::this_thread::yield(); }
uint64_t nanoseconds() { return Clock::now().time_since_epoch().count(); }
uint64_t SystemAtomic::load(std::memory_order /*order*/) const { return std::atomic_ref(word); }
void SystemAtomic::store(uint64_t value, std::memory_order /*order*/) const {
  std::atomic_ref(word).store(value);
}

}  // namespace tutti::device

namespace tutti::test {
namespace {

constexpr int kGpus = 32;
thread_local int current_gpu = 0;

// Whether a host has ended this stream's wait in the copy engine, after a failure. Its copies then
// race with its peers' by design.
thread_local bool released = false;

[[gnu::no_sanitize_thread]] void copy_unwatched(void* to, const void* from, size_t bytes) {
  for (size_t at = 0; at < bytes; ++at)
    static_cast<volatile char*>(to)[at] = static_cast<const char*>(from)[at];
}

// ThreadSanitizer knows a word by its address, which differs between mappings of a shared page. So
// an echo, found by the word's place in its page, shows it the order too.
void carry_out(StreamMemOp op) {
  static std::array<std::atomic<uint64_t>, 512> echoes;
  std::atomic<uint64_t>& echo = echoes[reinterpret_cast<uintptr_t>(op.word) / 8 % echoes.size()];
  const std::atomic_ref word(*op.word);
  if (op.kind == StreamMemOp::write) {
    ++echo;
    return word.store(op.value);
  }
  uint64_t seen = word.load();
  for (; op.kind == StreamMemOp::wait ? seen < op.value : seen != op.value; seen = word.load())
    std::this_thread::yield();
  std::ignore = echo.load();
  released |= seen == cuda_tl::CopyEngine::kReleased;
}

class ModelStream final : public Stream {
 public:
  using Work = std::function<void()>;

  explicit ModelStream(int gpu) : gpu_(gpu) {}
  ~ModelStream() override { push(nullptr); }

  static ModelStream& of(tutti_stream_t stream) { return *reinterpret_cast<ModelStream*>(stream); }
  tutti_stream_t handle() const override {
    return reinterpret_cast<tutti_stream_t>(const_cast<ModelStream*>(this));
  }
  uint64_t id() const { return id_; }
  int gpu() const { return gpu_; }
  bool capturing() const { return recording_ != nullptr; }
  bool idle() const { return pending_ == 0; }

  void push(Work work) {
    if (recording_) return recording_->push_back(std::move(work));
    const std::scoped_lock lock(mutex_);
    queue_.push_back(has_one_queue_ && work ? in_turn(std::move(work)) : std::move(work));
    ++pending_;
    ++pending_on[gpu_];
    more_.notify_one();
  }

  void finish() override {
    while (!idle()) std::this_thread::yield();
  }
  static void finish_all(int gpu) {
    while (pending_on[gpu] > 0) std::this_thread::yield();
  }
  void delay(int milliseconds) override {
    push([=] { sleep_ms(milliseconds); });
  }
  void copy(void* to, const void* from, size_t bytes) override {
    push([=] { released ? copy_unwatched(to, from, bytes) : void(std::memcpy(to, from, bytes)); });
  }

  // A graph's branches run one after another, in the order recorded.
  std::vector<Work>* recording() const { return recording_; }
  // Of the capture that this thread is making.
  static uint64_t capture_id() { return captures; }
  static void at_each_launch(Work work) { launch_steps.push_back(std::move(work)); }
  void join_capture(std::vector<Work>* graph) {
    recording_ = graph;
    joined.push_back(this);
  }

  std::function<void()> capture(const std::function<void()>& issue) override {
    std::vector<Work> graph;
    captures = ++made;
    join_capture(&graph);
    issue();
    for (ModelStream* each : std::exchange(joined, {})) each->recording_ = nullptr;
    return [this, graph, steps = std::exchange(launch_steps, {})] {
      for (const Work& step : steps) step();
      for (const Work& each : graph) push(each);
    };
  }

 private:
  // A hardware queue at its worst: work waits for all that any stream of the GPU was given before.
  Work in_turn(Work work) const {
    static std::atomic<uint64_t> given[kGpus];
    static std::atomic<uint64_t> ended[kGpus];
    return [work = std::move(work), gpu = gpu_, turn = given[gpu_]++] {
      while (ended[gpu] != turn) std::this_thread::yield();
      work();
      ++ended[gpu];
    };
  }
  static bool is_one(const char* value) { return value && std::string_view(value) == "1"; }

  void run() {
    for (bool more = true; more; --pending_, --pending_on[gpu_]) {
      std::unique_lock lock(mutex_);
      more_.wait(lock, [&] { return !queue_.empty(); });
      const Work work = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      more = work != nullptr;
      if (more) work();
    }
  }

  static inline thread_local std::vector<ModelStream*> joined;
  static inline thread_local std::vector<Work> launch_steps;
  static inline thread_local uint64_t captures = 0;
  static inline std::atomic<uint64_t> made = 0;
  static inline std::atomic<int> pending_on[kGpus] = {};
  uint64_t id_ = ++made;
  int gpu_;
  bool has_one_queue_ = is_one(std::getenv("CUDA_DEVICE_MAX_CONNECTIONS"));
  std::vector<Work>* recording_ = nullptr;
  std::mutex mutex_;
  std::condition_variable more_;
  std::deque<Work> queue_;
  std::atomic<int> pending_ = 0;
  std::jthread thread_{[this] { run(); }};
};

class ModelEvent final : public Event {
 public:
  void record(tutti_stream_t stream) override {
    graph_ = ModelStream::of(stream).recording();
    if (!graph_) ModelStream::of(stream).push([pending = place_->move()] { *pending = false; });
  }
  void record_in_replays(tutti_stream_t stream) override {
    in_each_replay(stream, &Place::move, [](Pending& pending) { pending = false; });
  }
  bool reached() const override { return !*place_->get(); }
  void make_wait(tutti_stream_t stream) const override {
    if (graph_) return ModelStream::of(stream).join_capture(graph_);
    ModelStream::of(stream).push([pending = place_->get()] { await(*pending); });
  }
  void make_replays_wait(tutti_stream_t stream) const override {
    in_each_replay(stream, &Place::get, await);
  }

 private:
  using Pending = std::atomic<bool>;

  class Place {
   public:
    std::shared_ptr<Pending> get() {
      const std::scoped_lock lock(mutex_);
      return pending_;
    }
    std::shared_ptr<Pending> move() {
      const std::scoped_lock lock(mutex_);
      return pending_ = std::make_shared<Pending>(true);
    }

   private:
    std::mutex mutex_;
    std::shared_ptr<Pending> pending_ = std::make_shared<Pending>(false);
  };

  static void await(Pending& pending) {
    while (pending) std::this_thread::yield();
  }

  // A launch takes the marker's place at once, and uses it when its stream has come that far.
  void in_each_replay(tutti_stream_t stream, std::shared_ptr<Pending> (Place::*take)(),
                      void (*use)(Pending&)) const {
    struct Launches {
      std::mutex mutex;
      std::deque<std::shared_ptr<Pending>> places;
    };
    const auto launches = std::make_shared<Launches>();
    ModelStream::at_each_launch([launches, take, place = place_] {
      const std::scoped_lock lock(launches->mutex);
      launches->places.push_back(std::invoke(take, *place));
    });
    ModelStream::of(stream).push([launches, use] {
      std::unique_lock lock(launches->mutex);
      const std::shared_ptr<Pending> pending = std::move(launches->places.front());
      launches->places.pop_front();
      lock.unlock();
      use(*pending);
    });
  }

  std::vector<ModelStream::Work>* graph_ = nullptr;
  std::shared_ptr<Place> place_ = std::make_shared<Place>();
};

class ModelGpu final : public Gpu {
 public:
  explicit ModelGpu(int ordinal) : ordinal_(ordinal), stream_(ordinal) {}

  int ordinal() const override { return ordinal_; }
  std::string uuid() const override { return "GPU-model-" + std::to_string(ordinal_); }
  bool under_mps() const override { return false; }
  bool has_multicast() const override { return ordinal_ == 1; }
  std::optional<bool> can_access(const std::string& /*other*/) const override { return false; }
  void with_current(const std::function<void()>& work) const override {
    const std::shared_ptr<void> restore(
        nullptr, [outer = std::exchange(current_gpu, ordinal_)](void*) { current_gpu = outer; });
    work();
  }
  tutti_stream_t stream() const override { return stream_.handle(); }
  bool idle() const override { return stream_.idle(); }
  void finish_all() override { ModelStream::finish_all(ordinal_); }
  uint64_t stream_id(tutti_stream_t stream) const override { return ModelStream::of(stream).id(); }
  std::unique_ptr<Event> event() override { return std::make_unique<ModelEvent>(); }
  HostRegistration pin(void* data, size_t bytes) override {
    pinned_bytes += bytes;
    return {data, [bytes](void* /*same*/) { pinned_bytes -= bytes; }};
  }
  void copy(tutti_stream_t stream, void* to, const void* from, size_t bytes) override {
    ModelStream& queue = ModelStream::of(stream);
    if (!holds_copies) return queue.copy(to, from, bytes);
    ++held_copies;
    queue.push([] {
      ++reached_copies;
      while (holds_copies) std::this_thread::yield();
    });
    queue.copy(to, from, bytes);
    queue.push([] { --held_copies; });
  }
  void upload(tutti_stream_t stream, void* to, const void* from, size_t bytes) override {
    copy(stream, to, from, bytes);
  }
  void signal(tutti_stream_t stream, std::span<const StreamMemOp> ops) override {
    for (const StreamMemOp op : ops) {
      ModelStream::of(stream).push([op] { carry_out(op); });
    }
  }
  // The model captures on one stream at a time.
  Capture capture_of(tutti_stream_t /*stream*/) override {
    return {ModelStream::capture_id(), captures_a_body, !captures_a_body};
  }

 private:
  int ordinal_;
  ModelStream stream_;
};

class ModelRuntime final : public GpuRuntime, public Memory {
 public:
  std::shared_ptr<std::byte> allocate(size_t bytes) override {
    auto* data = new std::byte[bytes];
    const std::scoped_lock lock(mutex_);
    blocks_[data + bytes] = {data, current_gpu};
    return {data, [this, bytes](std::byte* each) {
              const std::scoped_lock again(mutex_);
              blocks_.erase(each + bytes);
              delete[] each;
            }};
  }

  std::shared_ptr<void> allocate(int /*ordinal*/, size_t bytes) override { return allocate(bytes); }

  Place locate(const void* data) override {
    const std::scoped_lock lock(mutex_);
    const auto found = blocks_.upper_bound(data);
    if (found == blocks_.end() || found->second.first > data) return {};
    return {Place::device, found->second.second};
  }
  int current_ordinal() override { return current_gpu; }
  StreamInfo info_of(tutti_stream_t stream) override {
    return {.ordinal = ModelStream::of(stream).gpu(),
            .capturing = ModelStream::of(stream).capturing()};
  }
  std::unique_ptr<Gpu> open(int ordinal) override { return std::make_unique<ModelGpu>(ordinal); }

 private:
  std::mutex mutex_;
  std::map<const void*, std::pair<const void*, int>> blocks_;  // by end: start and GPU
};

// Stands in for an algorithm with a kernel: it runs on a stream alone, and publishes its own
// ticket.
struct MarkedChannel final : Channel {
  explicit MarkedChannel(const TeamView& team) : team(team) {}
  Urgency progress() override { return staging->progress(); }
  void release_streams() override { staging->release_streams(); }

  const TeamView& team;
  std::unique_ptr<Channel> staging;
};

Task open_marked(const TeamView& team, std::unique_ptr<Channel>& channel) {
  auto marked = std::make_unique<MarkedChannel>(team);
  co_await open_staging(team, marked->staging);
  channel = std::move(marked);
}

void enqueue_marked(Channel& channel, const Exchange& exchange, const Launch& launch) {
  auto& marked = static_cast<MarkedChannel&>(channel);
  abort_reads += launch.polls_abort ? 'R' : '-';
  enqueue_staged(*marked.staging, exchange, launch);
  const StreamMemOp write{StreamMemOp::write, &marked.team.device.status().device_done,
                          launch.ticket};
  if (launch.announces) marked.team.device.gpu().signal(launch.stream, {&write, 1});
}

void launch_epilogue(const TeamView& /*team*/, tutti_stream_t stream, const Epilogue& epilogue) {
  abort_reads += 'e';
  ModelStream::of(stream).push([epilogue] { EpilogueRun(epilogue).run(); });
}

void launch_copy_server(const TeamView& /*team*/, tutti_stream_t stream, const CopyServer& server) {
  ModelStream::of(stream).push([server] {
    std::array<std::jthread, CopyServer::kBlocks> blocks;
    for (uint32_t i = 0; i < blocks.size(); ++i) blocks[i] = std::jthread(serve_copies, server, i);
  });
  ModelStream::of(stream).push([] { ++ended_copy_servers; });
}

// The ranks are threads, so a pointer is enough to share memory. The latest owner frees it.
struct ThreadsMemory final : PeerMemory {
  std::vector<std::shared_ptr<void>> owners;
};

Task open_peer_memory(const TeamView& team, size_t bytes, std::unique_ptr<PeerMemory>& memory) {
  auto made = std::make_unique<ThreadsMemory>();
  const std::shared_ptr<void> own = team.device.runtime().allocate(0, bytes);
  const OobMessage mine = OobMessage::of(std::array{&own});
  std::vector<OobMessage> all;
  co_await team.oob.gather("memory for its peers", mine, all);
  for (const OobMessage& each : all) {
    std::shared_ptr<void> theirs = *each.as<std::array<decltype(&own), 1>>()[0];
    if (loses_peer_writes && theirs != own) theirs = team.device.runtime().allocate(0, bytes);
    made->by_rank.push_back(made->owners.emplace_back(theirs).get());
  }
  made->owners.push_back(own);
  co_await team.oob.gather("the peers' memory", mine, all);
  memory = std::move(made);
}

ModelRuntime& runtime() {
  static auto* const model = new ModelRuntime;  // an abandoned communicator may outlive the test
  return *model;
}

}  // namespace

void queue_work(tutti_stream_t stream, std::function<void()> work) {
  ModelStream::of(stream).push(std::move(work));
}

Memory& device_memory() { return runtime(); }
Memory& pinned_memory() { return host_memory(); }
std::unique_ptr<Stream> new_stream() { return std::make_unique<ModelStream>(current_gpu); }
void make_current(int gpu) { current_gpu = gpu; }
int gpu_count() { return kGpus; }
std::string why_no_device() { return ""; }
std::string why_no_nccl() { return ""; }
std::vector<std::string> device_algorithms(bool /*all*/) {
  return {"marked", "bounce", "copy_engine"};
}

void use_device(int rank) {
  current_gpu = rank;
  Transport& cuda = *std::ranges::find(default_platform().transports, "cuda", &Transport::name);
  static const std::vector<Algorithm> algorithms = [&] {
    std::vector<Algorithm> all(cuda.algorithms.begin(), cuda.algorithms.end());
    for (Algorithm& each : all) {
      // The model's GPUs claim no links, which keeps the other kernels out.
      if (each.traits.name == "copy_engine") each.traits.needs = nullptr;
      if (each.traits.name == "host_window")
        each.traits.needs = [](const TeamFacts& /*facts*/) -> std::string {
          return "it is a model";
        };
    }
    all.push_back({.traits = {"marked", "", kAllCollectives, kDeviceMemory, "60"},
                   .open = open_marked,
                   .enqueue = enqueue_marked,
                   .is_kernel = true});
    return all;
  }();
  cuda.algorithms = algorithms;
  default_platform().runtime = &runtime();
  default_platform().load_kernels = [](Gpu& /*gpu*/) { return false; };
  default_platform().open_peer_memory = open_peer_memory;
  default_platform().launch_epilogue = launch_epilogue;
  default_platform().launch_copy_server = launch_copy_server;
  default_platform().launch_norm = [](const TeamView&, tutti_stream_t stream, const Norm& norm) {
    queue_work(stream, [norm] { host_normalize(norm); });
  };
  default_platform().launch_widening = [](const TeamView&, tutti_stream_t stream,
                                          const Widening& step) {
    queue_work(stream, [step] { host_widen(step); });
  };
  default_platform().launch_scale = [](const TeamView&, tutti_stream_t stream,
                                       const InputScale& step) {
    queue_work(stream, [step] { host_scale(step); });
  };
  nccl::find_library = model_nccl;
}

void on_devices(int size, const Body& body) {
  use_device(0);
  on_threads(size, [&](Rank& rank) {
    current_gpu = rank.rank;
    body(rank);
  });
}

}  // namespace tutti::test
