// NCCL, on plain buffers and on symmetric windows.
#include <fmt/core.h>
#include <nccl.h>

#include <exception>
#include <vector>

#include "common/library.h"
#include "compare/backend.h"
#include "compare/translate.h"

namespace tutti::perftest::compare {
namespace {

constexpr int kFirstToShareAGpu = 23000;
constexpr int kFirstWithWindows = 22700;

constexpr auto kTypeNames = std::to_array<TypeName<ncclDataType_t>>({
    {TUTTI_FLOAT16, ncclFloat16},
    {TUTTI_BFLOAT16, ncclBfloat16},
    {TUTTI_FLOAT32, ncclFloat32},
    {TUTTI_FLOAT64, ncclFloat64},
    {TUTTI_INT32, ncclInt32},
    {TUTTI_INT64, ncclInt64},
});

struct Api {
  SharedLibrary library = load_library("libnccl.so.2");
  TUTTI_IMPORT(get_version, ncclGetVersion);
  TUTTI_IMPORT(error_string, ncclGetErrorString);
  TUTTI_IMPORT(last_error, ncclGetLastError);
  TUTTI_IMPORT(get_unique_id, ncclGetUniqueId);
  TUTTI_IMPORT(init_rank, ncclCommInitRank);
  TUTTI_IMPORT(destroy, ncclCommDestroy);
  TUTTI_IMPORT(allgather, ncclAllGather);
  TUTTI_IMPORT(allreduce, ncclAllReduce);
  TUTTI_IMPORT(bcast, ncclBroadcast);
  TUTTI_IMPORT(reduce, ncclReduce);
  TUTTI_IMPORT(reduce_scatter, ncclReduceScatter);
  TUTTI_IMPORT(group_start, ncclGroupStart);
  TUTTI_IMPORT(group_end, ncclGroupEnd);
  TUTTI_IMPORT(send, ncclSend);
  TUTTI_IMPORT(receive, ncclRecv);
  // Null before NCCL 2.28. Older headers lack them too, so they borrow their like's signature.
  decltype(allgather) alltoall = library.find("ncclAlltoAll");
  decltype(bcast) gather = library.find("ncclGather");
  decltype(bcast) scatter = library.find("ncclScatter");
};

const Api& api() {
  static const Api loaded;
  return loaded;
}

void check_nccl(ncclResult_t result, const char* what) {
  if (result == ncclSuccess) return;
  throw Failure(
      fmt::format("{}: {}: {}", what, api().error_string(result), api().last_error(nullptr)));
}

std::string version_name(int code) {
  return fmt::format("NCCL {}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

class Nccl : public Backend {
 public:
  explicit Nccl(const BackendContext& context)
      : world_(context.world), byte_(context.device.allocate(1)) {
    check_nccl(api().get_version(&version_), "ncclGetVersion");
    if (context.placement.shared()) require(kFirstToShareAGpu, "share a GPU between ranks");
  }
  std::string version() const override { return version_name(version_); }

  void open(std::span<const Bytes>) override {
    ncclUniqueId id{};
    world_.require([&] {
      if (world_.rank() == 0) check_nccl(api().get_unique_id(&id), "ncclGetUniqueId");
    });
    id = world_.allgather(id).front();
    check_nccl(api().init_rank(&comm_, world_.size(), id, world_.rank()), "ncclCommInitRank");
  }
  void close() override { check_nccl(api().destroy(comm_), "ncclCommDestroy"); }

  void call(const tutti_call_t& call, tutti_stream_t stream) override {
    built_from_ = "";
    check_nccl(enqueue(call, stream), tutti_collective_name(call.collective));
  }
  std::string choice() const override { return built_from_; }

 protected:
  ncclComm_t comm() const { return comm_; }

  void require(int least, const char* purpose) const {
    if (version_ >= least) return;
    throw Failure(fmt::format("{} is too old to {}; that takes {}", version_name(version_), purpose,
                              version_name(least)));
  }

 private:
  ncclResult_t enqueue(const tutti_call_t& call, cudaStream_t stream) {
    const Api& nccl = api();
    // The other buffer stands in for one that only the root uses, so that all ranks are in a
    // window.
    const void* const in = call.input.data ? call.input.data : call.output.data;
    void* const out = call.output.data ? call.output.data : call.input.data;
    const auto count = static_cast<size_t>(block_count(call, world_.size()));
    if (call.collective == TUTTI_BARRIER) {
      built_from_ = "allreduce";
      return nccl.allreduce(byte_.get(), byte_.get(), 1, ncclUint8, ncclSum, comm_, stream);
    }
    const ncclDataType_t type = translate(call.input.type, kTypeNames);
    switch (call.collective) {
      case TUTTI_ALLGATHER: return nccl.allgather(in, out, count, type, comm_, stream);
      case TUTTI_ALLREDUCE: return nccl.allreduce(in, out, count, type, ncclSum, comm_, stream);
      case TUTTI_BCAST: return nccl.bcast(out, out, count, type, call.root, comm_, stream);
      case TUTTI_REDUCE:
        return nccl.reduce(in, out, count, type, ncclSum, call.root, comm_, stream);
      case TUTTI_REDUCE_SCATTER:
        return nccl.reduce_scatter(in, out, count, type, ncclSum, comm_, stream);
      case TUTTI_REDUCE_SCATTERV: return reduce_each_block(call, count, type, stream);
      case TUTTI_ALLTOALL:
        if (nccl.alltoall) return nccl.alltoall(in, out, count, type, comm_, stream);
        break;
      case TUTTI_GATHER:
        if (nccl.gather) return nccl.gather(in, out, count, type, call.root, comm_, stream);
        break;
      case TUTTI_SCATTER:
        if (nccl.scatter) return nccl.scatter(in, out, count, type, call.root, comm_, stream);
        break;
      default: break;
    }
    return send_and_receive(call, count, type, stream);
  }

  // As PyTorch builds an uneven reduce_scatter.
  ncclResult_t reduce_each_block(const tutti_call_t& call, size_t count, ncclDataType_t type,
                                 cudaStream_t stream) {
    built_from_ = "reduces";
    const size_t bytes = count * tutti_type_size(call.input.type);
    check_nccl(api().group_start(), "ncclGroupStart");
    for (int root = 0; root < world_.size(); ++root) {
      check_nccl(api().reduce(static_cast<std::byte*>(call.input.data) + root * bytes,
                              call.output.data, count, type, ncclSum, root, comm_, stream),
                 "ncclReduce");
    }
    return api().group_end();
  }

  // Any collective that only moves blocks, as NCCL's users build it.
  ncclResult_t send_and_receive(const tutti_call_t& call, size_t count, ncclDataType_t type,
                                cudaStream_t stream) {
    built_from_ = "send/recv";
    const Collective& shape = kCollectives.at(call.collective);
    const size_t bytes = count * tutti_type_size(call.input.type);
    const auto block = [&](const tutti_buffer_t& buffer, Side side, int peer) {
      return static_cast<std::byte*>(buffer.data) + (side.block_for_each_rank ? peer * bytes : 0);
    };
    check_nccl(api().group_start(), "ncclGroupStart");
    const bool ring = call.collective == TUTTI_SEND;
    const int previous = previous_rank(world_.rank(), world_.size());
    for (int peer = 0; peer < world_.size(); ++peer) {
      if (ring ? peer == call.peer
               : call.input.data && (!shape.output.root_only || peer == call.root)) {
        check_nccl(
            api().send(block(call.input, shape.input, peer), count, type, peer, comm_, stream),
            "ncclSend");
      }
      if (ring ? peer == previous
               : call.output.data && (!shape.input.root_only || peer == call.root)) {
        check_nccl(
            api().receive(block(call.output, shape.output, peer), count, type, peer, comm_, stream),
            "ncclRecv");
      }
    }
    return api().group_end();
  }

  World& world_;
  Allocation byte_;  // for a barrier
  int version_ = 0;
  const char* built_from_ = "";  // where NCCL has no such call
  ncclComm_t comm_ = nullptr;
};

#ifdef NCCL_WIN_COLL_SYMMETRIC
struct WindowApi {
  const SharedLibrary& library = api().library;
  TUTTI_IMPORT(allocate, ncclMemAlloc);
  TUTTI_IMPORT(release, ncclMemFree);
  TUTTI_IMPORT(register_window, ncclCommWindowRegister);
  TUTTI_IMPORT(deregister_window, ncclCommWindowDeregister);
};

const WindowApi& window_api() {
  static const WindowApi loaded;
  return loaded;
}

class NcclWithWindows final : public Nccl {
 public:
  explicit NcclWithWindows(const BackendContext& context) : Nccl(context) {
    require(kFirstWithWindows, "have symmetric windows");
  }
  std::string version() const override {
    return Nccl::version() +
           (windows_.empty() ? ", which gave no symmetric window" : " with symmetric windows");
  }

  // A window has to be virtual-memory-management memory, which cudaMalloc's is not.
  Allocation allocate(Device&, size_t bytes) override {
    void* data = nullptr;
    check_nccl(window_api().allocate(&data, bytes), "ncclMemAlloc");
    return {static_cast<std::byte*>(data), [](std::byte* owned) {
              // After a failure a kernel may still be using it.
              if (std::uncaught_exceptions() == 0) window_api().release(owned);
            }};
  }

  void open(std::span<const Bytes> buffers) override {
    Nccl::open(buffers);
    for (const Bytes buffer : buffers) {
      ncclWindow_t window = nullptr;
      check_nccl(window_api().register_window(comm(), buffer.data(), buffer.size(), &window,
                                              NCCL_WIN_COLL_SYMMETRIC),
                 "ncclCommWindowRegister");
      // NCCL reports success also where it has no windows.
      if (window) windows_.push_back(window);
    }
  }

  void close() override {
    for (ncclWindow_t window : windows_) {
      check_nccl(window_api().deregister_window(comm(), window), "ncclCommWindowDeregister");
    }
    Nccl::close();
  }

 private:
  std::vector<ncclWindow_t> windows_;
};
#endif

}  // namespace

std::unique_ptr<Backend> make_nccl(const BackendContext& context) {
  return std::make_unique<Nccl>(context);
}

std::unique_ptr<Backend> make_nccl_with_windows([[maybe_unused]] const BackendContext& context) {
#ifdef NCCL_WIN_COLL_SYMMETRIC
  return std::make_unique<NcclWithWindows>(context);
#else
  throw Failure("this build's nccl.h is too old to have symmetric windows");
#endif
}

}  // namespace tutti::perftest::compare
