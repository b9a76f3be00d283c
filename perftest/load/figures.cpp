#include "load/figures.h"

#include <algorithm>

namespace tutti::perftest {

using results::Better;
using results::Figure;

int64_t bytes_of(const CallSpec& spec, int32_t ranks) {
  return spec.count * spec.collective->input.blocks(ranks) *
         static_cast<int64_t>(tutti_type_size(spec.type));
}

std::vector<results::Field> fields_of(const CallSpec& spec, int32_t ranks,
                                      const MemoryKind& memory) {
  const Collective& collective = *spec.collective;
  std::vector<results::Field> fields{{"collective", collective.name},
                                     {"memory", memory.name},
                                     {"type", tutti_type_name(spec.type)},
                                     {"bytes", bytes_of(spec, ranks)},
                                     {"in_place", int64_t{spec.in_place}}};
  if (collective.reduces()) fields.push_back({"op", tutti_op_name(spec.op)});
  if (collective.rooted()) fields.push_back({"root", int64_t{spec.root}});
  if (collective.fused()) fields.push_back({"row_length", spec.row_length});
  return fields;
}

Figure figure_of(std::string name, const std::vector<double>& rounds, std::string unit,
                 Better better) {
  return {std::move(name), results::median_of(rounds), std::move(unit), better,
          results::noise_of(rounds)};
}

Figure bus_bandwidth(const CallSpec& spec, int32_t ranks, double microseconds) {
  const double bytes = spec.collective->bus_blocks(ranks) * static_cast<double>(spec.count) *
                       static_cast<double>(tutti_type_size(spec.type));
  return {"bus_bandwidth", bytes / microseconds / 1000, "GB/s"};
}

std::vector<Figure> figures_of(const Latencies& latencies) {
  std::vector<Figure> figures;
  for (size_t part = 0; part < kPartNames.size(); ++part) {
    const std::string name = part == kLatency ? "time" : kPartNames.at(part);
    const Percentiles all = percentiles(latencies.parts.at(part));
    figures.push_back({name, all.p50, "us"});
    figures.push_back({name + "_p99", all.p99, "us"});
    figures.push_back({name + "_max", all.most, "us"});
  }
  // A schedule is not cut into rounds, which would empty its queue, so stretches of it stand in.
  const std::vector<double>& times = latencies.parts[kLatency];
  const int64_t calls = std::ssize(times);
  const int64_t stretches = std::min(kRounds, calls);
  std::vector<double> p50s;
  std::vector<double> p99s;
  for (int64_t i = 0; i < stretches; ++i) {
    const Percentiles some = percentiles(
        {times.begin() + calls * i / stretches, times.begin() + calls * (i + 1) / stretches});
    p50s.push_back(some.p50);
    p99s.push_back(some.p99);
  }
  figures[0].better = Better::lower;
  figures[0].noise = results::noise_of(p50s);
  figures[1].better = calls < kCallsForP99 ? Better::neither : Better::lower;
  figures[1].noise = results::noise_of(p99s);
  return figures;
}

}  // namespace tutti::perftest
