// tutti._C. This is the only source file, since PyTorch's headers take long to compile.
#include <pybind11/chrono.h>
#include <pybind11/pybind11.h>

#include "backend.h"

// As in PyTorch's own bindings, whose header brings in much else.
PYBIND11_DECLARE_HOLDER_TYPE(T, c10::intrusive_ptr<T>, true)

namespace py = pybind11;
using namespace tutti_torch;

PYBIND11_MODULE(_C, module) {
  const py::call_guard<py::gil_scoped_release> without_gil;
  module.attr("version") = tutti_version();
  module.def(
      "stop",
      [](bool failed) {
        Team::abandoned =
            !Finisher::instance().stop(std::chrono::seconds(failed ? 0 : 5)) || failed;
      },
      without_gil);

  using Options = Backend::Options;
  py::class_<Options, c10d::Backend::Options, c10::intrusive_ptr<Options>>(module, "Options")
      .def("__deepcopy__", [](const Options& options, const py::dict& /*memo*/) {
        return c10::make_intrusive<Options>(options);
      });

  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def(py::init([](c10d::Store& store, int rank, int size, const std::string& name,
                       Timeout timeout, bool ends_process) {
        const py::gil_scoped_release release;
        return c10::make_intrusive<Backend>(
            std::make_shared<Team>(store, rank, size, name, timeout), rank, size, name, timeout,
            ends_process);
      }))
      .def_property_readonly("options", &Backend::getBackendOptions)
      // PyTorch calls this on the ranks that a new group leaves out. Tutti does not need them.
      .def("perform_nocolor_split", [](const Backend&, const py::object& /*device*/) {})
      .def("check", &Backend::check, without_gil);
}
