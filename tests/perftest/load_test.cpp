// Schedules, statistics and flags, with no clock in them.
#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "load/figures.h"
#include "load/gpu_clocks.h"
#include "load/pace_flags.h"
#include "tests/harness/paths.h"

namespace tutti::perftest {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

// Each sleep runs over by 1.
struct FakeClock {
  Nanoseconds time = 0;

  Nanoseconds now() const { return time; }
  void wait_until(Nanoseconds due) { time = due > time ? due + 1 : time; }
};

std::vector<Stamp> play(const Pace& pace, const std::vector<Nanoseconds>& costs) {
  FakeClock clock;
  std::vector<Stamp> stamps(costs.size());
  const auto call = [&](int64_t index) { clock.time += costs.at(index); };
  follow(pace, schedule(pace, std::ssize(costs), 0, 1), 1000, clock, call, stamps);
  return stamps;
}

TEST(Schedule, AtARateAStallIsChargedToEveryCallThatItHeldUp) {
  EXPECT_THAT(play({.rate = 1e7}, {10, 250, 10, 10, 10}),
              ElementsAre(Stamp{1100, 1101, 1111}, Stamp{1200, 1201, 1451}, Stamp{1300, 1451, 1461},
                          Stamp{1400, 1461, 1471}, Stamp{1500, 1501, 1511}));
}

TEST(Schedule, AGapRunsFromTheEndOfABurstWhoseCallsAreAllDueAtOnce) {
  EXPECT_THAT(play({.gap = 100, .burst = 2}, {10, 250, 10, 10}),
              ElementsAre(Stamp{1100, 1101, 1111}, Stamp{1100, 1111, 1361}, Stamp{1461, 1462, 1472},
                          Stamp{1461, 1472, 1482}));
}

TEST(Schedule, BurstsKeepTheRateOfCalls) {
  const std::vector<Arrival> arrivals = schedule({.rate = 1000, .burst = 8}, 24, 0, 1);
  ASSERT_EQ(arrivals.size(), 3U);
  for (const Arrival& arrival : arrivals) EXPECT_EQ(arrival.pause, 8'000'000);
}

TEST(Schedule, PoissonPausesAreExponentialAndFollowFromTheSeedAlone) {
  const auto pauses = [](uint64_t seed, int32_t rank) {
    std::vector<double> all;
    for (const Arrival& arrival :
         schedule({.rate = 1000, .poisson = true, .skew = rank, .seed = seed}, 20000, rank, 4)) {
      all.push_back(arrival.pause / 1e6);
    }
    return all;
  };
  const std::vector<double> first = pauses(1, 0);
  EXPECT_EQ(first, pauses(1, 3));
  EXPECT_NE(first, pauses(2, 0));
  // mt19937_64 seeded with 1 begins with 2469588189546311528, which is 0.13388 of 2^64.
  EXPECT_NEAR(first.front(), 0.143728, 1e-6);
  EXPECT_NEAR(std::accumulate(first.begin(), first.end(), 0.0) / 20000, 1, 0.02);
  EXPECT_NEAR(percentiles(first).p50, 0.693, 0.02);
  EXPECT_NEAR(percentiles(first).p99, 4.605, 0.2);
}

TEST(Schedule, RanksSpreadOverTheWholeSkewAndEachComesLastAtTimes) {
  std::set<int32_t> last;
  for (size_t burst = 0; burst < 40; ++burst) {
    std::set<Nanoseconds> lags;
    for (int32_t rank = 0; rank < 4; ++rank) {
      const Nanoseconds lag = schedule({.gap = 5, .skew = 300}, 40, rank, 4).at(burst).lag;
      lags.insert(lag);
      if (lag == 300) last.insert(rank);
    }
    EXPECT_THAT(lags, ElementsAre(0, 100, 200, 300));
  }
  EXPECT_EQ(last.size(), 4U);
}

TEST(Schedule, ARunTakesAboutTwoSecondsInWholeBursts) {
  EXPECT_EQ(calls_for({.gap = 17'000'000}, {}, 1000), 117);
  EXPECT_EQ(calls_for({.gap = 0}, {}, 1000), 1000);
  EXPECT_EQ(calls_for({.gap = 0, .skew = 100'000'000}, {}, 1000), 20);
  EXPECT_EQ(calls_for({.gap = 5'000'000'000}, {}, 1000), 3);
  EXPECT_EQ(calls_for({.rate = 100, .burst = 16}, {}, 1000), 192);
  EXPECT_EQ(calls_for({.rate = 100, .burst = 16}, 1000, 200), 1008);
}

TEST(Latency, PercentilesAreByNearestRank) {
  const auto of_first = [](int count) {
    std::vector<double> values(count);
    std::iota(values.rbegin(), values.rend(), 1);
    return percentiles(values);
  };
  EXPECT_EQ(of_first(1), (Percentiles{1, 1, 1}));
  EXPECT_EQ(of_first(99), (Percentiles{50, 99, 99}));
  EXPECT_EQ(of_first(100), (Percentiles{50, 99, 100}));
  EXPECT_EQ(of_first(1000), (Percentiles{500, 990, 1000}));
}

TEST(Latency, SplitsEachCallOnTheRankWhereItTookLongest) {
  // Rank 0 waits for rank 1; then rank 1 is queued; then rank 0 is done before rank 1 comes.
  const std::vector<Stamp> stamps{
      {0, 1000, 12000},    {20000, 20000, 29000}, {40000, 45000, 47000},  //
      {8000, 9000, 13000}, {20000, 26000, 30000}, {50000, 50000, 51000}};
  const Latencies latencies = split_latencies(stamps, 2);
  EXPECT_THAT(latencies.parts[kLatency], ElementsAre(12, 10, 7));
  EXPECT_THAT(latencies.parts[kQueued], ElementsAre(1, 6, 5));
  EXPECT_THAT(latencies.parts[kWaiting], ElementsAre(8, 0, 2));
  EXPECT_THAT(latencies.parts[kMoving], ElementsAre(3, 4, 0));
  EXPECT_EQ(latencies.busy, 3);
}

Latencies counting_up(int calls) {
  Latencies latencies{.busy = 20};
  for (std::vector<double>& part : latencies.parts) {
    part.resize(calls);
    std::iota(part.begin(), part.end(), 1);
  }
  return latencies;
}

TEST(Latency, SaysWhenP99RestsOnFewCallsAndWhenTheRateIsTooHigh) {
  EXPECT_THAT(caveats({.gap = 0}, counting_up(117)),
              ElementsAre("p99 rests on few samples: the slowest 2 of 117 calls"));
  EXPECT_THAT(caveats({.rate = 49999}, counting_up(1000)), IsEmpty());
  EXPECT_THAT(caveats({.rate = 50001}, counting_up(1000)),
              ElementsAre(HasSubstr("overloaded: 50000 calls a second")));
}

TEST(Latency, ABaselineJudgesP99OnlyOfEnoughCalls) {
  const std::vector<results::Figure> figures = figures_of(counting_up(1000));
  const double noise = results::noise_of({100, 300, 500, 700, 900});
  EXPECT_EQ(figures.at(0), (results::Figure{"time", 500, "us", results::Better::lower, noise}));
  EXPECT_EQ(figures.at(1), (results::Figure{"time_p99", 990, "us", results::Better::lower, noise}));
  EXPECT_EQ(figures.back(), (results::Figure{"moving_max", 1000, "us"}));
  EXPECT_EQ(figures_of(counting_up(999)).at(1).better, results::Better::neither);
  EXPECT_EQ(figures_of(counting_up(1)).at(0).value, 1);
}

TEST(Latency, BarriersBoundTheOffsetBetweenClocks) {
  const std::vector<Bracket> rank_0{{0, 50}, {100, 110}, {200, 290}};
  const std::vector<Bracket> same_host{{40, 60}, {60, 105}, {280, 300}};
  EXPECT_EQ(clock_offset(same_host, rank_0), ClockOffset{});
  const std::vector<Bracket> elsewhere{{5040, 5060}, {5060, 5105}, {5280, 5300}};
  EXPECT_EQ(clock_offset(elsewhere, rank_0), (ClockOffset{4997, 8}));
  EXPECT_EQ(clock_offset(rank_0, elsewhere), (ClockOffset{-4998, 8}));
}

std::optional<Pace> pace_from(std::vector<const char*> words) {
  PaceFlags flags;
  Usage usage;
  flags.add_to(usage.flags);
  words.insert(words.begin(), "program");
  parse_flags(usage, static_cast<int>(words.size()), words.data());
  return flags.pace();
}

TEST(PaceFlags, TakeTimesAndRatesAsPeopleTypeThem) {
  for (const char* time :
       {"17ms", "0.017s", "17 MS", " 17 ms\r", "17000us", "17000 µs", "1.7e7ns", ".017 sec"}) {
    EXPECT_EQ(pace_from({"--gap", time})->gap, 17'000'000) << time;
  }
  EXPECT_EQ(pace_from({"--gap", "17", "MS", "--spin"})->gap, 17'000'000);
  EXPECT_EQ(pace_from({"--gap=0"})->gap, 0);
  for (const char* rate : {"2500", "2.5k", "2500/s", "2.5 kHz"}) {
    EXPECT_EQ(pace_from({"--rate", rate})->rate, 2500) << rate;
  }
  EXPECT_FALSE(pace_from({}));
  EXPECT_EQ(describe(*pace_from({"--rate", "2k", "--burst", "8", "--poisson", "--skew", "50us",
                                 "--spin", "--seed", "7"})),
            "2000 calls a second, spun, bursts of 8, Poisson, 50 us of skew, seed 7");
}

TEST(PaceFlags, RefuseWhatIsAmbiguousAbsurdOrContradictory) {
  const std::vector<std::pair<std::vector<const char*>, const char*>> refusals{
      {{"--gap", "17"}, "--gap 17: expected a time with its unit"},
      {{"--gap", "17m"}, "expected a time"},
      {{"--gap", "1,5ms"}, "expected a time"},
      {{"--gap", "nan ms"}, "expected a time"},
      {{"--gap", "1e999s"}, "expected a time"},
      {{"--gap=-1ms"}, "must not be negative"},
      {{"--gap", "2min"}, "at most a minute"},
      {{"--rate", "5ms"}, "expected a number a second"},
      {{"--rate", "0"}, "--rate 0 leaves more than a minute between calls"},
      {{"--rate", "1", "--burst", "61"}, "more than a minute between bursts"},
      {{"--rate", "1e9"}, "must be at most"},
      {{"--gap", "1ms", "--burst", "0"}, "must be at least 1"},
      {{"--gap", "1ms", "--burst", "1M"}, "must be at most"},
      {{"--gap", "1ms", "--rate", "5"}, "--gap does not go with --rate"},
      {{"--burst", "4"}, "--burst needs --gap or --rate"},
      {{"--gap", "0", "--poisson"}, "--poisson needs a gap above 0"},
      {{"--gap", "1ms", "--seed", "3"}, "--seed needs --poisson or --skew"},
      {{"--rate", "1k", "--skew", "2ms"}, "--skew is longer than the 1000 us"},
  };
  for (const auto& each : refusals) {
    EXPECT_THAT([&] { pace_from(each.first); }, ThrowsMessage<UsageError>(HasSubstr(each.second)));
  }
}

TEST(GpuClocks, AreReadByUuidAndSayWhenTheyMoved) {
  const std::string nvml = test::tool_path("libmock_clocks.so");
  GpuFacts gpu{};
  std::iota(gpu.uuid.begin(), gpu.uuid.end(), 0);
  EXPECT_THAT([&] { ClockReader(gpu, nvml.c_str()); },
              ThrowsMessage<Failure>(HasSubstr("nvmlDeviceGetHandleByUUID gave status 6")));
  EXPECT_THAT([&] { ClockReader(gpu, "libabsent.so"); },
              ThrowsMessage<std::runtime_error>(HasSubstr("libabsent.so")));

  gpu.uuid[0] = '\xf0';
  const ClockReader reader(gpu, nvml.c_str());
  const GpuClocks before = reader.read();
  EXPECT_EQ(describe(before, before),
            "clocks steady: SM 1755 of 1980 MHz, memory 2619 MHz; throttle reasons: none");
  EXPECT_EQ(describe(before, reader.read()),
            "clocks moved: SM 1755 -> 345 of 1980 MHz, memory 2619 MHz; throttle reasons: "
            "none -> power cap, hardware thermal slowdown, 0x10000");
}

}  // namespace
}  // namespace tutti::perftest
