// The order in which a ring visits the ranks: a travelling salesman's tour of the links.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "topo/layout.h"

namespace tutti {
namespace {

using Order = std::vector<int>;

// Higher is better. The PCIe distance counts only where the data goes over PCIe.
int grade_of(const Link& link) {
  const int kind = static_cast<int>(link.kind) * 256;
  if (link.kind == LinkKind::nvlink || link.kind == LinkKind::nvswitch) return kind + link.lanes;
  return link.kind == LinkKind::pcie ? kind + 255 - link.distance : kind;
}

// One link costs more than a whole exact ring of better ones, so the cheapest ring is the best.
class Costs {
 public:
  explicit Costs(const GpuLayout& layout)
      : layout_(layout), by_grade_(kLinkKindNames.size() * 256) {
    for (const Link& link : layout.links) by_grade_[grade_of(link)] = 1;
    double cost = 1;
    for (size_t grade = by_grade_.size() - 1; grade > 0; --grade) {
      if (by_grade_[grade] == 0) continue;
      by_grade_[grade] = cost;
      cost = std::min(cost * (kMaxRanksForExactRing + 1), kMaxCost);
    }
    by_grade_[0] = kUnlinked;
  }

  int size() const { return layout_.size(); }
  double operator()(int a, int b) const { return by_grade_[grade_of(layout_.link(a, b))]; }

  double of(const Order& ring) const {
    double sum = 0;
    for (int i = 0; i < size(); ++i) sum += (*this)(ring[i], ring[(i + 1) % size()]);
    return sum;
  }

  // No ring costs less, as each rank has two neighbours.
  double floor() const {
    double sum = 0;
    for (int a = 0; a < size(); ++a) {
      double least = kUnlinked;
      double second = kUnlinked;
      for (int b = 0; b < size(); ++b) {
        if (b != a) second = std::min(second, (*this)(a, b));
        if (second < least) std::swap(least, second);
      }
      sum += (least + second) / 2;
    }
    return sum;
  }

  // Finite, so that a search can still tell fewer gaps from more.
  static constexpr double kUnlinked = 1e300;

 private:
  static constexpr double kMaxCost = 1e280;

  const GpuLayout& layout_;
  std::vector<double> by_grade_;
};

Order nearest_neighbours(const Costs& costs) {
  Order ring(costs.size());
  std::iota(ring.begin(), ring.end(), 0);
  for (auto next = ring.begin() + 1; next != ring.end(); ++next) {
    const auto nearest = std::min_element(
        next, ring.end(), [&](int a, int b) { return costs(next[-1], a) < costs(next[-1], b); });
    std::rotate(next, nearest, nearest + 1);
  }
  return ring;
}

// 2-opt: reverses a stretch wherever that trades two links for cheaper ones.
void two_opt(const Costs& costs, Order& ring) {
  const int size = costs.size();
  for (bool improved = true; std::exchange(improved, false);) {
    for (int first = 1; first < size; ++first) {
      for (int last = first + 1; last < size; ++last) {
        const int before = ring[first - 1];
        const int after = ring[(last + 1) % size];
        if (costs(before, ring[last]) + costs(ring[first], after) <
            costs(before, ring[first]) + costs(ring[last], after)) {
          std::reverse(ring.begin() + first, ring.begin() + last + 1);
          improved = true;
        }
      }
    }
  }
}

// Held and Karp's dynamic programme. Bit i of a set stands for rank i + 1.
Order cheapest_ring(const Costs& costs) {
  const int others = costs.size() - 1;
  const unsigned all = (1U << others) - 1;
  double hop[kMaxRanksForExactRing][kMaxRanksForExactRing] = {};
  for (int from = 0; from <= others; ++from) {
    for (int to = 0; to < others; ++to) hop[from][to] = costs(from, to + 1);
  }
  // For each set and member: the cheapest path from that member through the set, back to rank 0.
  std::vector<double> paths(size_t{all + 1} * others);
  const auto best_step = [&](int from, unsigned set) {
    const double* path = &paths[size_t{set} * others];
    double least = INFINITY;
    int step = 0;
    for (; set != 0; set &= set - 1) {
      const int to = std::countr_zero(set);
      if (hop[from][to] + path[to] < least) {
        least = hop[from][to] + path[to];
        step = to;
      }
    }
    return std::pair(least, step);
  };
  for (unsigned set = 1; set <= all; ++set) {
    for (unsigned members = set; members != 0; members &= members - 1) {
      const int member = std::countr_zero(members);
      const unsigned rest = set & ~(1U << member);
      paths[size_t{set} * others + member] =
          rest == 0 ? hop[0][member] : best_step(member + 1, rest).first;
    }
  }
  Order ring = {0};
  for (unsigned left = all; left != 0;) {
    const int step = best_step(ring.back(), left).second;
    ring.push_back(step + 1);
    left &= ~(1U << step);
  }
  return ring;
}

}  // namespace

std::vector<int> best_ring(const GpuLayout& layout) {
  if (layout.size() < 2) return Order(layout.size(), 0);
  const Costs costs(layout);
  Order ring = nearest_neighbours(costs);
  two_opt(costs, ring);
  if (layout.size() <= kMaxRanksForExactRing && costs.of(ring) > costs.floor()) {
    ring = cheapest_ring(costs);
  }
  if (costs.of(ring) >= Costs::kUnlinked) return {};
  if (ring[1] > ring.back()) std::reverse(ring.begin() + 1, ring.end());
  return ring;
}

}  // namespace tutti
