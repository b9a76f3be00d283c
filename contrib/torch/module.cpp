// tutti._C. This is the only source file, since PyTorch's headers take long to compile.
#include <pybind11/chrono.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "backend.h"

// As in PyTorch's own bindings, whose header brings in much else.
PYBIND11_DECLARE_HOLDER_TYPE(T, c10::intrusive_ptr<T>, true)

namespace py = pybind11;
using namespace tutti_torch;

namespace {

// Tensors come as addresses, which spares this module PyTorch's Python library. 0 is none.
template <class T = void>
T* pointer(uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// An address, a count, and a name such as "bfloat16".
using Buffer = std::tuple<uintptr_t, int64_t, std::string>;
// A row's length, epsilon, and the weight, residual, new_residual, scale and row_scales.
using Norm = std::tuple<int64_t, double, std::array<uintptr_t, 5>>;

tutti_buffer_t buffer_of(const Buffer& given) {
  const auto& [address, count, name] = given;
  tutti_buffer_t buffer{pointer(address), count, nullptr, nullptr, {}, {}};
  for (int type = 0; const char* each = tutti_type_name(static_cast<tutti_type_t>(type)); ++type) {
    buffer.type = static_cast<tutti_type_t>(type);
    if (name == each) return buffer;
  }
  TORCH_CHECK(false, "Tutti: there is no type ", name);
}

at::Device device_of(int gpu) {
  return gpu < 0 ? at::Device(at::kCPU) : at::Device(at::kCUDA, static_cast<c10::DeviceIndex>(gpu));
}

// `gpu` is -1 for the CPU.
void run_fused(Backend& backend, bool scatters, int gpu, const Buffer& input, const Buffer& output,
               const std::optional<Norm>& given) {
  tutti_call_t call = tutti_call_of(scatters ? TUTTI_REDUCE_SCATTER : TUTTI_ALLREDUCE);
  call.input = buffer_of(input);
  call.output = buffer_of(output);
  tutti_norm_t norm;
  if (given) {
    const auto& [row_length, epsilon, buffers] = *given;
    norm = tutti_norm_of(row_length, epsilon);
    norm.weight = pointer(buffers[0]);
    norm.residual = pointer(buffers[1]);
    norm.new_residual = pointer(buffers[2]);
    norm.scale = pointer<float>(buffers[3]);
    norm.row_scales = pointer<float>(buffers[4]);
    call.norm = &norm;
  }
  backend.run_described(call, scatters ? ops::kReduceScatter : ops::kAllreduce, device_of(gpu));
}

// The counts are bytes for each rank, on the GPU. False if no transport can read them there.
bool run_alltoallv(Backend& backend, int gpu, const Buffer& input, const Buffer& output,
                   uintptr_t input_counts, uintptr_t output_counts) try {
  tutti_call_t call = tutti_call_of(TUTTI_ALLTOALLV);
  call.flags = TUTTI_CALL_DEVICE_COUNTS;
  call.input = buffer_of(input);
  call.output = buffer_of(output);
  call.input.counts = pointer<int64_t>(input_counts);
  call.output.counts = pointer<int64_t>(output_counts);
  backend.run_described(call, ops::kAlltoall, device_of(gpu));
  return true;
} catch (const Unsupported&) {
  return false;
}

}  // namespace

// For a torch.cuda.memory.CUDAPluggableAllocator.
extern "C" TUTTI_API void* tutti_torch_alloc(size_t bytes, int gpu, tutti_stream_t /*stream*/) {
  return Segments::instance().allocate(gpu, bytes);
}

extern "C" TUTTI_API void tutti_torch_free(void* data, size_t /*bytes*/, int /*gpu*/,
                                           tutti_stream_t /*stream*/) {
  Segments::instance().free(data);
}

PYBIND11_MODULE(_C, module) {
  const py::call_guard<py::gil_scoped_release> without_gil;
  module.attr("version") = tutti_version();
  module.def(
      "stop",
      [](bool failed) {
        Team::abandoned =
            !Finisher::instance().stop(std::chrono::seconds(failed ? 0 : 5)) || failed;
        Recorder::instance().leave_python();
      },
      without_gil);
  module.def("dump_trace", [](bool with_stacks, bool only_active) {
    std::optional<py::gil_scoped_release> release(std::in_place);
    TORCH_CHECK(Recorder::is_wanted(),
                "Tutti: the flight recorder is off; set TORCH_FR_BUFFER_SIZE");
    const std::string pickle = Recorder::instance().dump(with_stacks, only_active);
    release.reset();
    return py::bytes(pickle);
  });

  py::class_<GroupOptions, c10d::Backend::Options, c10::intrusive_ptr<GroupOptions>>(module,
                                                                                     "Options")
      .def(py::init([](int max_sms) {
             if (max_sms < 0) throw py::value_error(c10::str("Tutti: max_sms is ", max_sms));
             auto options = c10::make_intrusive<GroupOptions>();
             options->max_sms = max_sms;
             return options;
           }),
           py::kw_only(), py::arg("max_sms") = 0,
           "A group's pg_options. Its kernels take at most max_sms SMs; 0 leaves that to Tutti.")
      .def_readonly("max_sms", &GroupOptions::max_sms)
      .def("__deepcopy__", [](const GroupOptions& options, const py::dict& /*memo*/) {
        return c10::make_intrusive<GroupOptions>(options);
      });

  py::class_<Allocation>(module, "Allocation")
      .def(py::init<int, size_t>(), without_gil)
      .def_property_readonly("address", &Allocation::address);

  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def(py::init([](c10d::Store& store, int rank, std::vector<uint64_t> global_ranks,
                       std::string name, std::string description, Timeout timeout, int max_sms,
                       bool ends_process) {
        const py::gil_scoped_release release;
        GroupOptions options;
        options.global_ranks_in_group = std::move(global_ranks);
        options.group_name = std::move(name);
        options.group_desc = std::move(description);
        options.timeout = timeout;
        options.max_sms = max_sms;
        options.ends_process = ends_process;
        return c10::make_intrusive<Backend>(std::make_shared<Team>(store, rank, options), rank,
                                            options);
      }))
      .def_property_readonly("options", &Backend::getBackendOptions)
      // PyTorch calls this on the ranks that a new group leaves out. Tutti does not need them.
      .def("perform_nocolor_split", [](const Backend&, const py::object& /*device*/) {})
      .def("run_fused", run_fused, without_gil)
      .def("run_alltoallv", run_alltoallv, without_gil)
      .def(
          "share",
          [](Backend& backend, const Allocation& own) {
            return backend.registry(own.gpu).share(own);
          },
          without_gil)
      .def(
          "add_pool",
          [](Backend& backend, int gpu, Registry::PoolId id,
             const std::vector<uintptr_t>& segments) {
            std::vector<Allocation> found = Segments::instance().find(segments);
            backend.registry(gpu).add_pool(id, std::move(found), gpu);
          },
          without_gil)
      .def(
          "remove_pool",
          [](Backend& backend, int gpu, Registry::PoolId id) {
            backend.registry(gpu).remove_pool(id);
          },
          without_gil)
      .def("stragglers", &Backend::stragglers, without_gil)
      .def("check", &Backend::check, without_gil);
}
