// The tune parser and the file readers, with what is then made of their results.
#include <fstream>

#include "core/transport/transport.h"
#include "report/advice.h"
#include "report/trace.h"
#include "report/verdict.h"
#include "results/baseline.h"
#include "select/tune_file.h"
#include "tests/fuzz/targets.h"
#include "tests/harness/paths.h"
#include "tests/harness/process.h"

namespace tutti::test {
namespace {

// Any other exception is a finding.
template <class Read>
bool is_taken(Read read) try {
  read();
  return true;
} catch (const Error& error) {
  if (error.status() != TUTTI_ERROR_SETTING) throw;
  return false;
}

std::string path_to(const MemoryFile& file) { return fmt::format("/proc/self/fd/{}", file.fd()); }

std::vector<std::string> stored_files(const std::string& folder) {
  std::vector<std::string> texts;
  for (const auto& each : std::filesystem::directory_iterator(data_path(folder))) {
    std::ifstream file(each.path());
    texts.emplace_back(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>());
  }
  std::ranges::sort(texts);
  return texts;
}

bool takes_tune(const std::string& bytes) {
  static const std::vector<TransportTraits> traits = default_platform().traits();
  static const TeamFacts facts =
      imagine_team(load_topology(data_path("topologies/dgx1.json")), 4, false);
  const auto map_by = [](const std::optional<Variable>& list, const std::optional<Variable>& tune) {
    return is_taken([&] { const ScoreMap map(traits, read_tuning(traits, list, tune), facts); });
  };
  const bool as_list = map_by(Variable{"TUTTI_TLS", bytes}, std::nullopt);
  return map_by(std::nullopt, Variable{"options.tune", bytes}) || as_list;
}

bool takes_tune_file(const std::string& bytes) {
  static const std::vector<TransportTraits> traits = default_platform().traits();
  static const Topology topology = load_topology(data_path("topologies/dgx1.json"));
  return is_taken([&] {
    TeamDescription description;
    description.loaded_topology = topology;
    description.facts = imagine_team(topology, 8, false);
    description.tuning = read_tuning(traits, std::nullopt, std::nullopt);
    load_tune_file(traits, path_to(MemoryFile(bytes)), description.tuning);
    advice_on_the_map(traits, description);
  });
}

bool takes_topology(const std::string& bytes) {
  return is_taken([&] {
    const Topology topology = load_topology(path_to(MemoryFile(bytes)));
    describe(topology);
    describe(imagine_team(topology, 4, false));
    const std::string saved = to_json(topology);
    if (!is_taken([&] { load_topology(path_to(MemoryFile(saved))); })) {
      throw std::logic_error("a saved topology does not load");
    }
  });
}

bool takes_record(const std::string& bytes) {
  return is_taken([&] {
    const std::vector<RecordFile> records = load_records({path_to(MemoryFile(bytes))});
    verdict_on(records);
    trace_of(records);
  });
}

std::vector<std::string> record_seeds() {
  std::vector<std::string> seeds = stored_files("records");
  seeds.emplace_back(R"({"id": "1", "size": 3, "rank": 0, "job_rank": "2", "waits": [
      {"call": "allreduce", "number": 9, "for": 2, "ended": 900000, "ns": 50000},
      {"call": "recv", "replay": 4, "for": 1, "ended": 910000, "ns": 20000}]})");
  return seeds;
}

bool takes_results(const std::string& bytes) {
  namespace results = perftest::results;
  static const results::Document sample = results::read_document(stored_files("results").front());
  return is_taken([&] {
    const results::Document document = results::read_document(bytes);
    compare_runs(document, sample, 0);
    compare_runs(document, document, 0);
  });
}

}  // namespace

const FuzzTarget kTuneTarget{
    "tune", takes_tune, [] {
      return std::vector<std::string>{
          "cuda=allgather,bcast:cuda:0-4k,1M-inf:[2-8]:@ring:70#0; shm=inf",
          "ucx=allreduce:host:50;\r\nnccl=0", "^ucx,nccl"};
    }};
const FuzzTarget kTuneFileTarget{"tune_file", takes_tune_file,
                                 [] { return stored_files("tuning"); }};
const FuzzTarget kTopologyTarget{"topology", takes_topology,
                                 [] { return stored_files("topologies"); }};
const FuzzTarget kRecordTarget{"record", takes_record, record_seeds};
const FuzzTarget kResultsTarget{"results", takes_results, [] { return stored_files("results"); }};

}  // namespace tutti::test
