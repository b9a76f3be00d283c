// tutti_compare: Tutti and its peers, one after another, in one timing loop.
#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <set>

#include "common/errors.h"
#include "common/program.h"
#include "common/timing.h"
#include "compare/mpi_launch.h"
#include "compare/options.h"
#include "compare/peer_settings.h"
#include "compare/table.h"
#include "compare/timing.h"

namespace tutti::perftest::compare {
namespace {

// Lets a backend make progress while this rank waits for the others, for one scope.
class Progressing {
 public:
  Progressing(World& world, Backend& backend) : world_(world) {
    world.while_waiting([&backend] { backend.progress(); });
  }
  Progressing(const Progressing&) = delete;
  Progressing& operator=(const Progressing&) = delete;
  ~Progressing() { world_.while_waiting(nullptr); }

 private:
  World& world_;
};

class CompareRun {
 public:
  CompareRun(const Options& options, World& world, Device& device, results::Results& results)
      : options_(options),
        world_(world),
        results_(results),
        context_{world, device, find_placement(world, device), options.registered,
                 options.has_matmul()},
        timer_(options, context_),
        table_(world.size(), options.modes) {
    results.begin(world, context_.placement);
  }

  // Returns whether every result was right.
  bool run(PeerSettings& settings) {
    world_.print(fmt::format("# {} ranks, {}, {} memory\n# GPU: {}\n", world_.size(),
                             tutti_type_name(options_.type), options_.memory.name,
                             context_.placement.text));
    if (options_.pace) world_.print(fmt::format("# pace: {}\n", describe(*options_.pace)));
    if (fresh()) {
      world_.print(options_.on_host()
                       ? "# blocking: two sets of buffers take turns, and each time includes "
                         "writing the input\n"
                       : "# stream and graph: each time includes a kernel that writes the input\n");
    }
    world_.print(table_.heading());
    for (auto next = options_.backends.begin(); next != options_.backends.end();) {
      const BackendEntry& first = *next;
      std::vector<BackendEntry> entries;
      for (; next != options_.backends.end() && next->make == first.make; ++next) {
        if (takes_part(*next)) entries.push_back(*next);
      }
      if (!entries.empty()) run_backend(entries);
      if (first.role != Role::ours) continue;
      const std::string line = settings.apply(context_.placement);
      if (!line.empty()) world_.print(fmt::format("# the peers' settings:{}\n", line));
    }
    results_.finish(world_);
    return right_;
  }

 private:
  bool fresh() const {
    return std::ranges::any_of(
        options_.modes, [&](Mode mode) { return options_.fresh_in(options_.backends[0], mode); });
  }

  std::vector<CallSpec> specs_for(const BackendEntry& entry) const {
    std::vector<CallSpec> all;
    for (const Collective* collective : options_.collectives) {
      const std::vector<CallSpec> some = options_.specs_for(entry, *collective, world_.size());
      all.insert(all.end(), some.begin(), some.end());
    }
    if (entry.role == Role::floor) all.resize(1);
    return all;
  }

  bool takes_part(const BackendEntry& entry) {
    if (options_.modes_of(entry).empty()) {
      skip(entry, context_.device.gpu() ? "it has none of the chosen modes" : "it needs a GPU");
      return false;
    }
    if (specs_for(entry).empty()) {
      skip(entry, "every size is above --slow-limit");
      return false;
    }
    return true;
  }

  void skip(const BackendEntry& entry, const std::string& reason) {
    world_.print(fmt::format("# {} is skipped: {}\n", entry.name, reason));
  }

  // One set-up serves `entries`, and is gone before the next, with any threads of its own.
  void run_backend(const std::vector<BackendEntry>& entries) {
    const BackendEntry& first = entries.front();
    std::vector<Workspace> workspaces(fresh() && options_.on_host() ? 2 : 1);
    std::vector<Bytes> buffers;
    std::unique_ptr<Backend> backend;  // ends before the buffers that its calls use
    const Stopwatch watch;
    std::string error = world_.attempt([&] {
      backend = first.make(context_);
      for (Workspace& workspace : workspaces) {
        workspace = make_workspace(specs_for(first), world_.size(), [&](size_t bytes) {
          return backend->allocate(context_.device, bytes);
        });
        workspace.passes = uint64_t{buffers.size()} << 24;  // so that the sets' data differs
        std::ranges::copy(workspace.buffers(), std::back_inserter(buffers));
      }
    });
    if (error.empty()) error = world_.attempt([&] { backend->open(buffers); });
    if (!error.empty()) {
      if (first.role == Role::ours) throw UsageError(error);
      for (const BackendEntry& entry : entries) skip(entry, error);
      return;
    }
    world_.print(fmt::format("# {}, set up in {:.0f} ms\n", backend->version(),
                             watch.microseconds() / 1000));
    {
      const Progressing progressing(world_, *backend);
      for (const BackendEntry& entry : entries) time(entry, *backend, workspaces);
      world_.barrier();
    }
    const std::string close_error = world_.attempt([&] { backend->close(); });
    if (close_error.empty()) return;
    if (first.role == Role::ours) throw Failure(close_error);
    world_.print(fmt::format("# {} did not close: {}\n", first.name, close_error));
  }

  void time(const BackendEntry& entry, Backend& backend, std::span<Workspace> workspaces) {
    if (entry.role == Role::floor) {
      time_one(entry, backend, workspaces, specs_for(entry).front());
      return;
    }
    std::set<int64_t> written;  // the writer's time depends on the size alone
    for (const Collective* collective : options_.collectives) {
      try {
        for (const CallSpec& spec : options_.specs_for(entry, *collective, world_.size())) {
          if (entry.computes() || written.insert(bytes_of(spec, world_.size())).second) {
            time_one(entry, backend, workspaces, spec);
          }
        }
      } catch (const Unsupported& unsupported) {
        world_.print(fmt::format("# {} is skipped for {}: {}\n", entry.name, collective->name,
                                 unsupported.what()));
      }
      world_.print(table_.summary(entry, *collective));
    }
  }

  void time_one(const BackendEntry& entry, Backend& backend, std::span<Workspace> workspaces,
                const CallSpec& spec) {
    std::deque<TestCase> cases;
    for (Workspace& workspace : workspaces) {
      cases.emplace_back(spec, world_.rank(), world_.size(), context_.device, workspace);
    }
    const Result result = timer_.measure(entry, backend, cases);
    world_.print(table_.row(entry, spec, result, backend.choice()));
    if (entry.role != Role::floor) keep(entry, spec, result, backend.choice());
    if (result.fault.empty()) return;
    right_ = false;
    world_.print(fmt::format("# wrong result from {}, {}\n", entry.name, result.fault));
  }

  void keep(const BackendEntry& entry, const CallSpec& spec, const Result& result,
            const std::string& choice) {
    for (const auto& [mode, figures] : result.figures) {
      results::Row row{fields_of(spec, world_.size(), options_.memory), choice,
                       result.fault.empty(), figures};
      row.asked.push_back({"library", entry.name});
      row.asked.push_back({"mode", name_of(mode)});
      if (mode == Mode::paced) row.asked.push_back({"pace", describe(*options_.pace)});
      // Rows with no such field, as all of the first release's are, repeat one input.
      if (options_.fresh_in(entry, mode)) row.asked.push_back({results::kInputField, "fresh"});
      const bool ours = entry.role == Role::ours;
      if (entry.make == make_tutti && options_.registered) {
        row.asked.push_back({"registered", int64_t{1}});
      }
      if (ours && options_.through_mpi) row.asked.push_back({"through_mpi", int64_t{1}});
      if (entry.computes() && std::ranges::count(kPlainModes, mode) > 0 &&
          spec.collective->has_data()) {
        row.figures.push_back(bus_bandwidth(spec, world_.size(), figures.front().value));
      }
      // A baseline judges Tutti alone.
      for (results::Figure& figure : row.figures) {
        if (!ours || mode == Mode::matmul) figure.better = results::Better::neither;
      }
      results_.add(std::move(row));
    }
  }

  const Options& options_;
  World& world_;
  results::Results& results_;
  BackendContext context_;
  Timer timer_;
  Table table_;
  bool right_ = true;
};

}  // namespace
}  // namespace tutti::perftest::compare

int main(int argc, char** argv) {
  using namespace tutti::perftest;
  compare::PeerSettings settings;
  std::optional<compare::Options> options;
  std::unique_ptr<Device> device;
  results::Results results(argc, argv);
  return results.exit_status(run({
      .name = "tutti_compare",
      // The GPU is chosen before MPI starts, as a CUDA-aware MPI needs.
      .configure =
          [&] {
            options = compare::parse_options(argc, argv, results.flags());
            if (options) device = open_device(options->memory.memory);
            return options.has_value();
          },
      .members = compare::start_mpi,
      .measure =
          [&](World& world) {
            return compare::CompareRun(*options, world, *device, results).run(settings);
          },
      .finish = compare::finish_mpi,
  }));
}
