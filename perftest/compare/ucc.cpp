// UCC, posted from the host or triggered by a stream.
#include <fmt/core.h>
#include <ucc/api/ucc.h>

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "common/library.h"
#include "compare/backend.h"
#include "compare/translate.h"

namespace tutti::perftest::compare {
namespace {

struct UccApi {
  SharedLibrary library = load_library("libucc.so.1");
  TUTTI_IMPORT(version, ucc_get_version_string);
  TUTTI_IMPORT(status_string, ucc_status_string);
  TUTTI_IMPORT(lib_config_read, ucc_lib_config_read);
  TUTTI_IMPORT(lib_config_release, ucc_lib_config_release);
  TUTTI_IMPORT(init, ucc_init_version);
  TUTTI_IMPORT(finalize, ucc_finalize);
  TUTTI_IMPORT(context_config_read, ucc_context_config_read);
  TUTTI_IMPORT(context_config_release, ucc_context_config_release);
  TUTTI_IMPORT(context_create, ucc_context_create);
  TUTTI_IMPORT(context_progress, ucc_context_progress);
  TUTTI_IMPORT(context_destroy, ucc_context_destroy);
  TUTTI_IMPORT(team_create_post, ucc_team_create_post);
  TUTTI_IMPORT(team_create_test, ucc_team_create_test);
  TUTTI_IMPORT(team_destroy, ucc_team_destroy);
  TUTTI_IMPORT(engine_create, ucc_ee_create);
  TUTTI_IMPORT(engine_get_event, ucc_ee_get_event);
  TUTTI_IMPORT(engine_ack_event, ucc_ee_ack_event);
  TUTTI_IMPORT(engine_destroy, ucc_ee_destroy);
  TUTTI_IMPORT(collective_init, ucc_collective_init);
  TUTTI_IMPORT(collective_post, ucc_collective_post);
  TUTTI_IMPORT(collective_triggered_post, ucc_collective_triggered_post);
  TUTTI_IMPORT(collective_finalize, ucc_collective_finalize);
};

// UCC's out-of-band allgather. It must not block: UCC drives its transports while it waits for one.
struct OobAllgather {
  std::vector<std::byte> mine;  // a copy, since UCC may send from within the result
  Request request;

  static ucc_status_t start(void* mine, void* all, size_t bytes, void* world, void** handle) {
    try {
      auto exchange = std::make_unique<OobAllgather>();
      exchange->mine.assign(static_cast<std::byte*>(mine), static_cast<std::byte*>(mine) + bytes);
      exchange->request =
          static_cast<World*>(world)->start_allgather(exchange->mine.data(), all, bytes);
      *handle = exchange.release();
      return UCC_OK;
    } catch (const std::exception&) {
      return UCC_ERR_NO_MESSAGE;
    }
  }

  static ucc_status_t test(void* handle) {
    const tutti_status_t status = tutti_test(static_cast<OobAllgather*>(handle)->request.get());
    if (status == TUTTI_IN_PROGRESS) return UCC_INPROGRESS;
    return status == TUTTI_OK ? UCC_OK : UCC_ERR_NO_MESSAGE;
  }

  static ucc_status_t release(void* handle) {
    delete static_cast<OobAllgather*>(handle);
    return UCC_OK;
  }
};

// Indexed by tutti_collective_t.
constexpr std::array<ucc_coll_type_t, TUTTI_SEND> kCollectiveNames{
    UCC_COLL_TYPE_ALLGATHER, UCC_COLL_TYPE_ALLGATHERV,     UCC_COLL_TYPE_ALLREDUCE,
    UCC_COLL_TYPE_ALLTOALL,  UCC_COLL_TYPE_ALLTOALLV,      UCC_COLL_TYPE_BARRIER,
    UCC_COLL_TYPE_BCAST,     UCC_COLL_TYPE_GATHER,         UCC_COLL_TYPE_GATHERV,
    UCC_COLL_TYPE_REDUCE,    UCC_COLL_TYPE_REDUCE_SCATTER, UCC_COLL_TYPE_REDUCE_SCATTERV,
    UCC_COLL_TYPE_SCATTER,   UCC_COLL_TYPE_SCATTERV};

constexpr auto kUccTypes = std::to_array<TypeName<ucc_datatype_t>>({
    {TUTTI_FLOAT16, UCC_DT_FLOAT16},
    {TUTTI_BFLOAT16, UCC_DT_BFLOAT16},
    {TUTTI_FLOAT32, UCC_DT_FLOAT32},
    {TUTTI_FLOAT64, UCC_DT_FLOAT64},
    {TUTTI_INT32, UCC_DT_INT32},
    {TUTTI_INT64, UCC_DT_INT64},
});

class Ucc final : public Backend {
 public:
  explicit Ucc(const BackendContext& context)
      : world_(context.world),
        gpu_(context.device.gpu()),
        queues_(context.calls_aside),
        memory_(gpu_ ? UCC_MEMORY_TYPE_CUDA : UCC_MEMORY_TYPE_HOST) {}
  std::string version() const override { return fmt::format("UCC {}", api_.version()); }

  void open(std::span<const Bytes>) override {
    const ucc_oob_coll_t out_of_band{.allgather = OobAllgather::start,
                                     .req_test = OobAllgather::test,
                                     .req_free = OobAllgather::release,
                                     .coll_info = &world_,
                                     .n_oob_eps = static_cast<uint32_t>(world_.size()),
                                     .oob_ep = static_cast<uint32_t>(world_.rank())};
    world_.require([&] { open_library(); });
    open_context(out_of_band);
    open_team(out_of_band);
    if (!gpu_) return;
    const auto open_engine = [&](tutti_stream_t stream) {
      const ucc_ee_params_t engine{.ee_type = UCC_EE_CUDA_STREAM,
                                   .ee_context = stream,
                                   .ee_context_size = sizeof(tutti_stream_t)};
      check_ucc(api_.engine_create(team_, &engine, &engines_[stream]), "ucc_ee_create");
    };
    open_engine(gpu_->stream());
    if (!queues_) return;
    gpu_->aside(open_engine, [] {});
    finisher_ = std::jthread([this](const std::stop_token& stop) { finish_queued(stop); });
  }

  void close() override {
    finisher_ = {};
    for (const auto& [stream, engine] : engines_) {
      check_ucc(api_.engine_destroy(engine), "ucc_ee_destroy");
    }
    finish([&] { return api_.team_destroy(team_); }, "ucc_team_destroy");
    check_ucc(api_.context_destroy(context_), "ucc_context_destroy");
    check_ucc(api_.finalize(library_), "ucc_finalize");
  }

  // UCC's calls advance only while the host drives them, so this waits even with a stream. On the
  // second stream a thread does that, as in PyTorch's ProcessGroupUCC.
  void call(const tutti_call_t& call, tutti_stream_t stream) override {
    ucc_coll_args_t arguments = arguments_for(call);
    ucc_coll_req_h request = nullptr;
    const ucc_status_t status = api_.collective_init(&arguments, &request, team_);
    if (status == UCC_ERR_NOT_SUPPORTED || status == UCC_ERR_NOT_IMPLEMENTED) {
      throw Unsupported("none of its transports takes this call");
    }
    check_ucc(status, "ucc_collective_init");
    // Outlives the call, in case UCC keeps its address.
    ucc_ev_t trigger{.ev_type = UCC_EVENT_COMPUTE_COMPLETE, .req = request};
    if (stream == TUTTI_NO_STREAM) {
      check_ucc(api_.collective_post(request), "ucc_collective_post");
    } else {
      ucc_ee_h engine = engines_.at(stream);
      check_ucc(api_.collective_triggered_post(engine, &trigger), "ucc_collective_triggered_post");
      ucc_ev_t* posted = nullptr;
      check_ucc(api_.engine_get_event(engine, &posted), "ucc_ee_get_event");
      check_ucc(api_.engine_ack_event(engine, posted), "ucc_ee_ack_event");
    }
    if (stream == TUTTI_NO_STREAM || stream == gpu_->stream()) return finish_call(request);
    const std::scoped_lock lock(mutex_);
    queued_.push_back(request);
    changed_.notify_all();
  }

  void progress() override { api_.context_progress(context_); }

  void check_errors() override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return queued_.empty() || failure_; });
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  void finish_call(ucc_coll_req_h request) {
    finish([&] { return ucc_collective_test(request); }, "ucc_collective_test");
    check_ucc(api_.collective_finalize(request), "ucc_collective_finalize");
  }

  void finish_queued(const std::stop_token& stop) try {
    gpu_->use_on_this_thread();
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return !queued_.empty(); })) {
      ucc_coll_req_h request = queued_.front();
      lock.unlock();
      finish_call(request);
      lock.lock();
      queued_.pop_front();
      changed_.notify_all();
    }
  } catch (...) {
    const std::scoped_lock lock(mutex_);
    failure_ = std::current_exception();
    changed_.notify_all();
  }

  void check_ucc(ucc_status_t status, const char* what) const {
    if (status != UCC_OK) throw Failure(fmt::format("{}: {}", what, api_.status_string(status)));
  }

  template <class Test>
  void finish(const Test& test, const char* what) {
    ucc_status_t status = test();
    for (; status > UCC_OK; status = test()) api_.context_progress(context_);
    check_ucc(status, what);
  }

  ucc_coll_args_t arguments_for(const tutti_call_t& call) const {
    if (call.collective == TUTTI_SEND) throw Unsupported("it has no such call");
    const Collective& shape = kCollectives.at(call.collective);
    ucc_coll_args_t arguments{.coll_type = kCollectiveNames.at(call.collective),
                              .op = UCC_OP_SUM,
                              .root = static_cast<uint64_t>(call.root)};
    if (!shape.has_data()) return arguments;
    if (!gpu_ && shape.reduces() && call.input.type == TUTTI_FLOAT16) {
      throw Unsupported("it does not reduce float16 on the host");
    }
    tutti_buffer_t input = call.collective == TUTTI_BCAST ? call.output : call.input;
    tutti_buffer_t output = call.output;
    // UCC wants these counts with the output.
    if (call.collective == TUTTI_REDUCE_SCATTERV) {
      std::swap(input.counts, output.counts);
      std::swap(input.displacements, output.displacements);
    }
    describe(input, arguments.src);
    describe(output, arguments.dst);
    if (shape.takes_counts) {
      arguments.mask = UCC_COLL_ARGS_FIELD_FLAGS;
      arguments.flags = UCC_COLL_ARGS_FLAG_COUNT_64BIT | UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT |
                        UCC_COLL_ARGS_FLAG_CONTIG_SRC_BUFFER | UCC_COLL_ARGS_FLAG_CONTIG_DST_BUFFER;
    }
    return arguments;
  }

  // `side` is `src` or `dst`, whose unions have no name.
  void describe(const tutti_buffer_t& buffer, auto& side) const {
    const ucc_datatype_t type = translate(buffer.type, kUccTypes);
    if (!buffer.counts) {
      side.info = {buffer.data, static_cast<ucc_count_t>(buffer.count), type, memory_};
      return;
    }
    side.info_v = {buffer.data, reinterpret_cast<ucc_count_t*>(const_cast<int64_t*>(buffer.counts)),
                   reinterpret_cast<ucc_aint_t*>(const_cast<int64_t*>(buffer.displacements)), type,
                   memory_};
  }

  void open_library() {
    ucc_lib_config_h config = nullptr;
    check_ucc(api_.lib_config_read(nullptr, nullptr, &config), "ucc_lib_config_read");
    const ucc_lib_params_t params{.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = queues_ ? UCC_THREAD_MULTIPLE : UCC_THREAD_SINGLE};
    const ucc_status_t status = api_.init(UCC_API_MAJOR, UCC_API_MINOR, &params, config, &library_);
    api_.lib_config_release(config);
    check_ucc(status, "ucc_init");
  }

  void open_context(const ucc_oob_coll_t& out_of_band) {
    ucc_context_config_h config = nullptr;
    check_ucc(api_.context_config_read(library_, nullptr, &config), "ucc_context_config_read");
    const ucc_context_params_t params{.mask = UCC_CONTEXT_PARAM_FIELD_OOB, .oob = out_of_band};
    const ucc_status_t status = api_.context_create(library_, &params, config, &context_);
    api_.context_config_release(config);
    check_ucc(status, "ucc_context_create");
  }

  void open_team(const ucc_oob_coll_t& out_of_band) {
    // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the mask hides that field.
    ucc_team_params_t params{};
    params.mask =
        UCC_TEAM_PARAM_FIELD_OOB | UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_EP_RANGE;
    params.oob = out_of_band;
    params.ep = out_of_band.oob_ep;
    params.ep_range = UCC_COLLECTIVE_EP_RANGE_CONTIG;
    check_ucc(api_.team_create_post(&context_, 1, &params, &team_), "ucc_team_create_post");
    finish([&] { return api_.team_create_test(team_); }, "ucc_team_create_test");
  }

  UccApi api_;
  World& world_;
  Gpu* gpu_;
  bool queues_;
  ucc_memory_type_t memory_;
  ucc_lib_h library_ = nullptr;
  ucc_context_h context_ = nullptr;
  ucc_team_h team_ = nullptr;
  std::map<tutti_stream_t, ucc_ee_h> engines_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<ucc_coll_req_h> queued_;
  std::exception_ptr failure_;
  std::jthread finisher_;
};

}  // namespace

std::unique_ptr<Backend> make_ucc(const BackendContext& context) {
  return std::make_unique<Ucc>(context);
}

}  // namespace tutti::perftest::compare
