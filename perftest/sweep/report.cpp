#include "sweep/report.h"

#include "load/figures.h"

namespace tutti::perftest::sweep {

const char* form_of(const Options& options) {
  if (options.persistent) return options.on_stream() ? "persistent, on a stream" : "persistent";
  if (options.on_stream()) return "on a stream";
  return options.mode == Mode::streaming ? "requests" : "blocking";
}

std::string format_header(const Options& options, int32_t ranks, const Placement& placement) {
  const CallSpec& spec = options.spec;
  const Collective& collective = *spec.collective;
  const char* const in_place = spec.in_place ? "1" : "0";
  std::string text = header_line("Collective:", collective.name);
  text += header_line("Memory type:", options.memory.name);
  text += header_line("Datatype:", tutti_type_name(spec.type));
  text += header_line("Reduction:", collective.reduces() ? tutti_op_name(spec.op) : kAbsent);
  text += header_line("Inplace:", collective.has_data() ? in_place : kAbsent);
  text += "Warmup:\n" + header_line("  small", options.small.warmups);
  text += header_line("  large", options.large.warmups);
  text += "Iterations:\n" + header_line("  small", options.small.iterations);
  text += header_line("  large", options.large.iterations);
  text += header_line("Iteration mode:", kModeNames.at(static_cast<size_t>(options.mode)));
  text += header_line("Call form:", form_of(options));
  text += header_line("Ranks:", ranks);
  if (placement.ranks_on_a_gpu > 0) text += header_line("GPU:", placement.text);
  return text;
}

std::string size_cells(const CallSpec& spec, int32_t ranks) {
  if (!spec.collective->has_data()) return cells(kAbsent, kAbsent);
  return cells(spec.count * spec.collective->input.blocks(ranks), bytes_of(spec, ranks));
}

std::string note(const std::string& text) { return fmt::format("# {}\n", text); }

}  // namespace tutti::perftest::sweep
