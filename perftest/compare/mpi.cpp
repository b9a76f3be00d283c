// Open MPI, as a backend and as the way in which ranks under mpirun find each other.
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <array>
#include <cstdlib>
#include <limits>
#include <vector>

#include "common/library.h"
#include "compare/backend.h"
#include "compare/mpi_launch.h"
#include "compare/translate.h"

namespace tutti::perftest::compare {
namespace {

struct MpiApi {
  SharedLibrary library = load_library("libmpi.so.40");
  TUTTI_IMPORT(init, MPI_Init);
  TUTTI_IMPORT(finalize, MPI_Finalize);
  TUTTI_IMPORT(version, MPI_Get_library_version);
  TUTTI_IMPORT(rank, MPI_Comm_rank);
  TUTTI_IMPORT(size, MPI_Comm_size);
  TUTTI_IMPORT(duplicate, MPI_Comm_dup);
  TUTTI_IMPORT(free, MPI_Comm_free);
  TUTTI_IMPORT(start_tools, MPI_T_init_thread);
  TUTTI_IMPORT(end_tools, MPI_T_finalize);
  TUTTI_IMPORT(find_variable, MPI_T_cvar_get_index);
  TUTTI_IMPORT(open_variable, MPI_T_cvar_handle_alloc);
  TUTTI_IMPORT(write_variable, MPI_T_cvar_write);
  TUTTI_IMPORT(close_variable, MPI_T_cvar_handle_free);
  TUTTI_IMPORT(probe, MPI_Iprobe);
  TUTTI_IMPORT(allgather, MPI_Allgather);
  TUTTI_IMPORT(allgatherv, MPI_Allgatherv);
  TUTTI_IMPORT(allreduce, MPI_Allreduce);
  TUTTI_IMPORT(alltoall, MPI_Alltoall);
  TUTTI_IMPORT(alltoallv, MPI_Alltoallv);
  TUTTI_IMPORT(barrier, MPI_Barrier);
  TUTTI_IMPORT(bcast, MPI_Bcast);
  TUTTI_IMPORT(gather, MPI_Gather);
  TUTTI_IMPORT(gatherv, MPI_Gatherv);
  TUTTI_IMPORT(reduce, MPI_Reduce);
  TUTTI_IMPORT(reduce_scatter_block, MPI_Reduce_scatter_block);
  TUTTI_IMPORT(reduce_scatter, MPI_Reduce_scatter);
  TUTTI_IMPORT(scatter, MPI_Scatter);
  TUTTI_IMPORT(scatterv, MPI_Scatterv);
  TUTTI_IMPORT(sendrecv, MPI_Sendrecv);
  // MPI_COMM_WORLD and its like are the addresses of these objects.
  MPI_Comm world = static_cast<MPI_Comm>(library.get("ompi_mpi_comm_world").address);
  MPI_Datatype type(const char* name) const {
    return static_cast<MPI_Datatype>(library.get(name).address);
  }
  MPI_Datatype bytes = type("ompi_mpi_byte");
  std::array<TypeName<MPI_Datatype>, 4> types{{{TUTTI_FLOAT32, type("ompi_mpi_float")},
                                               {TUTTI_FLOAT64, type("ompi_mpi_double")},
                                               {TUTTI_INT32, type("ompi_mpi_int32_t")},
                                               {TUTTI_INT64, type("ompi_mpi_int64_t")}}};
  MPI_Op sum = static_cast<MPI_Op>(library.get("ompi_mpi_op_sum").address);
};

const MpiApi& mpi_api() {
  static const MpiApi loaded;
  return loaded;
}

bool under_mpirun() { return std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr; }

// For the communicators that are made from now on.
void set_parameter(const char* name, int value) {
  int level = 0;
  int index = 0;
  int count = 0;
  MPI_T_cvar_handle variable = nullptr;
  mpi_api().start_tools(MPI_THREAD_SINGLE, &level);
  const bool found = mpi_api().find_variable(name, &index) == MPI_SUCCESS &&
                     mpi_api().open_variable(index, nullptr, &variable, &count) == MPI_SUCCESS &&
                     mpi_api().write_variable(variable, &value) == MPI_SUCCESS;
  if (variable) mpi_api().close_variable(&variable);
  mpi_api().end_tools();
  if (!found) throw Failure("Open MPI has not loaded mca_coll_tutti.so");
}

// MPI's errors end the job, so no result is looked at.
class Mpi final : public Backend {
 public:
  Mpi(const BackendContext& context, bool by_tutti)
      : by_tutti_(by_tutti),
        rank_(context.world.rank()),
        ranks_(context.world.size()),
        on_gpu_(context.device.gpu() != nullptr) {
    if (!under_mpirun()) throw Failure("the ranks were not started by Open MPI's mpirun");
    if (by_tutti) {
      set_parameter("coll_tutti_enable", 1);
      set_parameter("coll_tutti_team_after", 0);
    }
    if (!on_gpu_ || by_tutti) return;
    int (*const knows_cuda)() = mpi_api().library.find("MPIX_Query_cuda_support");
    if (!knows_cuda || knows_cuda() == 0) throw Failure("this MPI does not take CUDA buffers");
  }

  std::string version() const override {
    std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
    int length = 0;
    mpi_api().version(text.data(), &length);
    const std::string all = text.data();
    return (by_tutti_ ? std::string("Tutti ") + tutti_version() + " through " : "") +
           all.substr(0, all.find(','));
  }

  void open(std::span<const Bytes>) override {
    mpi_api().duplicate(mpi_api().world, &comm_);
    if (!by_tutti_) return;
    set_parameter("coll_tutti_enable", 0);
    mpi_api().barrier(comm_);  // makes its team, which a short rooted call would not
  }
  void close() override { mpi_api().free(&comm_); }

  void call(const tutti_call_t& call, tutti_stream_t) override {
    const MpiApi& mpi = mpi_api();
    if (call.collective == TUTTI_BARRIER) {
      mpi.barrier(comm_);
      return;
    }
    MPI_Datatype type = translate(call.input.type, mpi.types);
    const int count = narrow(block_count(call, ranks_));
    if (kCollectives.at(call.collective).takes_counts) {
      call_with_counts(call, count, type);
      return;
    }
    const void* const in = call.input.data;
    void* const out = call.output.data;
    switch (call.collective) {
      case TUTTI_ALLGATHER: mpi.allgather(in, count, type, out, count, type, comm_); break;
      case TUTTI_ALLREDUCE: mpi.allreduce(in, out, count, type, mpi.sum, comm_); break;
      case TUTTI_ALLTOALL: mpi.alltoall(in, count, type, out, count, type, comm_); break;
      case TUTTI_BCAST: mpi.bcast(out, count, type, call.root, comm_); break;
      case TUTTI_GATHER: mpi.gather(in, count, type, out, count, type, call.root, comm_); break;
      case TUTTI_REDUCE: mpi.reduce(in, out, count, type, mpi.sum, call.root, comm_); break;
      case TUTTI_REDUCE_SCATTER:
        mpi.reduce_scatter_block(in, out, count, type, mpi.sum, comm_);
        break;
      case TUTTI_SCATTER: mpi.scatter(in, count, type, out, count, type, call.root, comm_); break;
      case TUTTI_SEND:
        mpi.sendrecv(in, count, type, call.peer, 0, out, count, type, previous_rank(rank_, ranks_),
                     0, comm_, MPI_STATUS_IGNORE);
        break;
      default: throw Unsupported("it has no such call");
    }
  }

  void progress() override {
    int found = 0;
    mpi_api().probe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm_, &found, MPI_STATUS_IGNORE);
  }

 private:
  static int narrow(int64_t count) {
    if (count > std::numeric_limits<int>::max())
      throw Unsupported("the size overflows its 32-bit count");
    return static_cast<int>(count);
  }

  void call_with_counts(const tutti_call_t& call, int count, MPI_Datatype type) {
    counts_.assign(ranks_, count);
    starts_.resize(ranks_);
    for (int32_t peer = 0; peer < ranks_; ++peer) starts_[peer] = narrow(int64_t{count} * peer);
    const MpiApi& mpi = mpi_api();
    const void* const in = call.input.data;
    void* const out = call.output.data;
    const int* const counts = counts_.data();
    const int* const starts = starts_.data();
    switch (call.collective) {
      case TUTTI_ALLGATHERV:
        mpi.allgatherv(in, count, type, out, counts, starts, type, comm_);
        break;
      case TUTTI_ALLTOALLV:
        mpi.alltoallv(in, counts, starts, type, out, counts, starts, type, comm_);
        break;
      case TUTTI_GATHERV:
        mpi.gatherv(in, count, type, out, counts, starts, type, call.root, comm_);
        break;
      case TUTTI_REDUCE_SCATTERV:
        if (on_gpu_)
          throw Unsupported("not every Open MPI takes GPU buffers in MPI_Reduce_scatter");
        mpi.reduce_scatter(in, out, counts, type, mpi.sum, comm_);
        break;
      case TUTTI_SCATTERV:
        mpi.scatterv(in, counts, starts, type, out, count, type, call.root, comm_);
        break;
      default: throw Unsupported("it has no such call");
    }
  }

  bool by_tutti_;
  MPI_Comm comm_ = nullptr;
  int32_t rank_;
  int32_t ranks_;
  bool on_gpu_;
  std::vector<int> counts_;
  std::vector<int> starts_;
};

}  // namespace

tutti_team_options_t start_mpi() {
  tutti_team_options_t options = tutti_team_defaults();
  if (!under_mpirun()) return options;
  mpi_api().init(nullptr, nullptr);
  mpi_api().rank(mpi_api().world, &options.rank);
  mpi_api().size(mpi_api().world, &options.size);
  options.bootstrap.start = [](void*, const void* mine, void* all, size_t bytes) {
    const auto count = static_cast<int>(bytes);
    mpi_api().allgather(mine, count, mpi_api().bytes, all, count, mpi_api().bytes, mpi_api().world);
    return TUTTI_OK;
  };
  return options;
}

void finish_mpi() {
  if (under_mpirun()) mpi_api().finalize();
}

std::unique_ptr<Backend> make_mpi(const BackendContext& context) {
  return std::make_unique<Mpi>(context, false);
}

std::unique_ptr<Backend> make_tutti_through_mpi(const BackendContext& context) {
  return std::make_unique<Mpi>(context, true);
}

}  // namespace tutti::perftest::compare
