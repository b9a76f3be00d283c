// The tuner's decisions, on times from a model.
#include "tune/terms.h"

#include <gmock/gmock.h>

#include <functional>
#include <random>

#include "tune/plan.h"
#include "tune/report.h"

namespace tutti::perftest::tune {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;

// Microseconds for a buffer of so many bytes. The first candidate is the default.
using Model = std::map<std::string, std::function<double(double bytes)>>;

Series series_of(tutti_collective_t collective, int32_t ranks = 8) {
  return {&kCollectives[collective], kMemoryKinds[1], ranks, 4, 4, 4 << 20};
}

// Does what the plan asks, `measurements` times at most.
Series explored(Series series, const Model& model, double noise = 0, int measurements = 1000) {
  std::mt19937 random(1);
  for (auto next = plan({series}); !next.empty() && measurements-- > 0; next = plan({series})) {
    const auto bytes = static_cast<double>(series.buffer_bytes(next[0].count));
    Point& point = series.points[next[0].count];
    point.by_default = point.present = model.begin()->first;
    ++point.samples;
    point.trials.resize(model.size());
    auto trial = point.trials.begin();
    for (const auto& [name, time] : model) {
      trial->candidate = name;
      for (size_t round = 0; round < kRoundsInASample; ++round) {
        trial->rounds.push_back(time(bytes) * (1 + noise * (random() % 2001 / 1000.0 - 1)));
      }
      ++trial;
    }
  }
  return series;
}

Words lines_for(const Series& series, Reach reach = {}) {
  Words lines;
  for (const Term& term : choose_terms(series, reach)) lines.push_back(format_term(series, term));
  return lines;
}

const Model kThreeRegimes = {{"cuda/a", [](double bytes) { return 10 + bytes / 1e4; }},
                             {"cuda/b", [](double bytes) { return 4 + bytes / 1e3; }},
                             {"nccl/c", [](double bytes) { return 90 + bytes / 4e4; }}};

TEST(TunedTerms, KeepEverySizeNearItsBestDespiteNoise) {
  const Series series = explored(series_of(TUTTI_ALLREDUCE), kThreeRegimes, 0.03);
  const std::vector<Term> terms = choose_terms(series, {});
  ASSERT_EQ(terms.size(), 2);
  for (int64_t size = 1; size < int64_t{1} << 32; size += size / 50 + 1) {
    const auto time = [&](const char* name) {
      return kThreeRegimes.at(name)(static_cast<double>(size));
    };
    double chosen = time("cuda/a");
    for (const Term& term : terms) {
      if (term.first <= size && size <= term.last.value_or(size))
        chosen = time(term.candidate.c_str());
    }
    EXPECT_LT(chosen / std::min({time("cuda/a"), time("cuda/b"), time("nccl/c")}), 1.05) << size;
  }
}

TEST(TunedTerms, AreSpeltInTheSizesOfTheScoreMap) {
  const Model model = {{"cuda/a", [](double) { return 10; }},
                       {"nccl/b", [](double bytes) { return bytes < 1 << 20 ? 20 : 5; }}};
  EXPECT_THAT(lines_for(explored(series_of(TUTTI_ALLGATHER), model)),
              ElementsAre("nccl = allgather:cuda:[8]:960K-inf:1000:@b"));
  EXPECT_THAT(lines_for(explored(series_of(TUTTI_REDUCE_SCATTER), model), {.up = false}),
              ElementsAre("nccl = reduce_scatter:cuda:[8]:120K-16M:1000:@b"));
}

TEST(TunedTerms, LeaveTheDefaultsAloneWhereTheGainIsSmallOrNoise) {
  const auto gaining = [](double gain) {
    return Model{{"cuda/a", [=](double) { return gain; }}, {"cuda/b", [](double) { return 1; }}};
  };
  EXPECT_THAT(lines_for(explored(series_of(TUTTI_BCAST), gaining(1.02))), IsEmpty());
  EXPECT_THAT(lines_for(explored(series_of(TUTTI_BCAST), gaining(1), 0.05)), IsEmpty());
  EXPECT_THAT(lines_for(explored(series_of(TUTTI_BCAST), gaining(1.08), 0.05)),
              ElementsAre("cuda = bcast:cuda:[8]:1000:@b"));
}

TEST(TunedTerms, GiveACollectiveWithoutSizesItsSafestCandidate) {
  Model model = kThreeRegimes;
  EXPECT_THAT(lines_for(explored(series_of(TUTTI_ALLTOALLV), model)), IsEmpty());
  model["ucx/d"] = [](double bytes) { return 6 + bytes / 3e4; };
  EXPECT_THAT(lines_for(explored(series_of(TUTTI_ALLTOALLV), model)),
              ElementsAre("ucx = alltoallv:cuda:[8]:1000:@d"));
  // A run that ends among the small sizes knows nothing of the large ones.
  EXPECT_THAT(lines_for(explored(series_of(TUTTI_ALLTOALLV), model, 0, 2)), IsEmpty());
}

TEST(TunedTerms, EndWhereAShortRunEnded) {
  const Series series = explored(series_of(TUTTI_ALLREDUCE), kThreeRegimes, 0, 2);
  EXPECT_THAT(lines_for(series), ElementsAre("cuda = allreduce:cuda:[8]:0-256:1000:@b"));
  EXPECT_THAT(describe_omissions({series}),
              Contains("Left out for lack of time: allreduce on cuda above 256"));
}

}  // namespace
}  // namespace tutti::perftest::tune
