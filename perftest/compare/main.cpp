// tutti_compare: Tutti and its peers, one after another, in one timing loop.
#include <fmt/core.h>

#include <algorithm>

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

Bytes whole(const Workspace::Buffer& buffer) { return {buffer.memory.get(), buffer.bytes}; }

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

class Contest {
 public:
  Contest(const Options& options, World& world, Device& device, results::Results& results)
      : options_(options),
        world_(world),
        results_(results),
        arena_{world, device, find_placement(world, device), options.registered,
               options.has_matmul()},
        timer_(options, arena_),
        table_(world.size(), options.modes) {
    results.begin(world, arena_.placement);
  }

  // Returns whether every result was right.
  bool run(PeerSettings& settings) {
    world_.print(fmt::format("# {} ranks, {}, {} memory\n# GPU: {}\n", world_.size(),
                             tutti_type_name(options_.type), options_.memory.name,
                             arena_.placement.text));
    if (options_.pace) world_.print(fmt::format("# pace: {}\n", describe(*options_.pace)));
    world_.print(table_.heading());
    for (auto next = options_.lineup.begin(); next != options_.lineup.end();) {
      const Entry& first = *next;
      std::vector<Entry> entries;
      for (; next != options_.lineup.end() && next->make == first.make; ++next) {
        if (takes_part(*next)) entries.push_back(*next);
      }
      if (!entries.empty()) take_turn(entries);
      if (first.role != Role::ours) continue;
      const std::string line = settings.apply(arena_.placement);
      if (!line.empty()) world_.print(fmt::format("# the peers' settings:{}\n", line));
    }
    results_.finish(world_);
    return right_;
  }

 private:
  std::vector<Question> questions_for(const Entry& entry) const {
    std::vector<Question> all;
    for (const Collective* collective : options_.collectives) {
      const std::vector<Question> some = options_.questions_for(entry, *collective, world_.size());
      all.insert(all.end(), some.begin(), some.end());
    }
    if (entry.role == Role::floor) all.resize(1);
    return all;
  }

  bool takes_part(const Entry& entry) {
    if (options_.modes_of(entry).empty()) {
      skip(entry, arena_.device.gpu() ? "it has none of the chosen modes" : "it needs a GPU");
      return false;
    }
    if (questions_for(entry).empty()) {
      skip(entry, "every size is above --slow-limit");
      return false;
    }
    return true;
  }

  void skip(const Entry& entry, const std::string& reason) {
    world_.print(fmt::format("# {} is skipped: {}\n", entry.name, reason));
  }

  // One set-up serves `entries`, and is gone before the next, with any threads of its own.
  void take_turn(const std::vector<Entry>& entries) {
    const Entry& first = entries.front();
    Workspace workspace;
    std::unique_ptr<Backend> backend;  // ends before the buffers that its calls use
    const Stopwatch watch;
    std::string obstacle = world_.attempt([&] {
      backend = first.make(arena_);
      workspace = make_workspace(questions_for(first), world_.size(), [&](size_t bytes) {
        return backend->allocate(arena_.device, bytes);
      });
    });
    if (obstacle.empty()) {
      obstacle =
          world_.attempt([&] { backend->open(whole(workspace.input), whole(workspace.output)); });
    }
    if (!obstacle.empty()) {
      if (first.role == Role::ours) throw UsageError(obstacle);
      for (const Entry& entry : entries) skip(entry, obstacle);
      return;
    }
    world_.print(fmt::format("# {}, set up in {:.0f} ms\n", backend->version(),
                             watch.microseconds() / 1000));
    {
      const Progressing progressing(world_, *backend);
      for (const Entry& entry : entries) time(entry, *backend, workspace);
      world_.barrier();
    }
    const std::string trouble = world_.attempt([&] { backend->close(); });
    if (trouble.empty()) return;
    if (first.role == Role::ours) throw Failure(trouble);
    world_.print(fmt::format("# {} did not close: {}\n", first.name, trouble));
  }

  void time(const Entry& entry, Backend& backend, Workspace& workspace) {
    if (entry.role == Role::floor) {
      time_one(entry, backend, workspace, questions_for(entry).front());
      return;
    }
    for (const Collective* collective : options_.collectives) {
      try {
        for (const Question& question : options_.questions_for(entry, *collective, world_.size())) {
          time_one(entry, backend, workspace, question);
        }
      } catch (const Lack& lack) {
        world_.print(
            fmt::format("# {} is skipped for {}: {}\n", entry.name, collective->name, lack.what()));
      }
      world_.print(table_.summary(entry, *collective));
    }
  }

  void time_one(const Entry& entry, Backend& backend, Workspace& workspace,
                const Question& question) {
    TestCase problem(question, world_.rank(), world_.size(), arena_.device, workspace);
    const Result result = timer_.measure(entry, backend, problem);
    world_.print(table_.row(entry, question, result, backend.choice()));
    if (entry.role != Role::floor) keep(entry, question, result, backend.choice());
    if (result.fault.empty()) return;
    right_ = false;
    world_.print(fmt::format("# wrong result from {}, {}\n", entry.name, result.fault));
  }

  void keep(const Entry& entry, const Question& question, const Result& result,
            const std::string& choice) {
    for (const auto& [mode, figures] : result.figures) {
      results::Row row{fields_of(question, world_.size(), options_.memory), choice,
                       result.fault.empty(), figures};
      row.asked.push_back({"library", entry.name});
      row.asked.push_back({"mode", name_of(mode)});
      if (mode == Mode::paced) row.asked.push_back({"pace", describe(*options_.pace)});
      const bool ours = entry.role == Role::ours;
      if (ours && options_.registered) row.asked.push_back({"registered", int64_t{1}});
      if (ours && options_.through_mpi) row.asked.push_back({"through_mpi", int64_t{1}});
      if (std::ranges::count(kPlainModes, mode) > 0 && question.collective->has_data()) {
        row.figures.push_back(bus_bandwidth(question, world_.size(), figures.front().value));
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
  Arena arena_;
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
            return compare::Contest(*options, world, *device, results).run(settings);
          },
      .finish = compare::finish_mpi,
  }));
}
