// Finds the buffers of a list that share memory.
#pragma once

#include <c10/util/SmallVector.h>

#include <algorithm>
#include <cstdint>

namespace tutti_torch {

class Overlaps {
 public:
  void add(const void* data, size_t bytes) {
    const auto begin = reinterpret_cast<uintptr_t>(data);
    if (bytes > 0) ranges_.push_back({begin, begin + bytes, count_});
    ++count_;
  }

  // The places in the list of those that overlap another, in rising order.
  c10::SmallVector<size_t> find() {
    c10::SmallVector<size_t> places;
    std::ranges::sort(ranges_, {}, &Range::begin);
    uintptr_t reached = 0;
    for (size_t i = 0; i < ranges_.size(); ++i) {
      const auto [begin, end, place] = ranges_[i];
      if (begin < reached || (i + 1 < ranges_.size() && ranges_[i + 1].begin < end))
        places.push_back(place);
      reached = std::max(reached, end);
    }
    std::ranges::sort(places);
    return places;
  }

 private:
  struct Range {
    uintptr_t begin, end;
    size_t place;
  };

  c10::SmallVector<Range, 16> ranges_;
  size_t count_ = 0;
};

}  // namespace tutti_torch
