// From measurements to the lines of a tuning file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tune/series.h"

namespace tutti::perftest::tune {

struct Term {
  std::string candidate;
  int64_t first = 0;            // sizes, as the score map reckons them
  std::optional<int64_t> last;  // empty for no end
  double gain = 1;              // the most times that the default took longer
};

// Whether the winner at an end of the range also gets the sizes beyond it.
struct Reach {
  bool down = true;
  bool up = true;
};

// As few terms as leave no measured size far behind its best. Their sizes ascend.
std::vector<Term> choose_terms(const Series& series, Reach reach);
// What a point runs as under those terms.
const std::string& tuned_choice(const Series& series, const std::vector<Term>& terms,
                                int64_t count);
// As "cuda = bcast:cuda:[8]:0-4K:1000:@ring".
std::string format_term(const Series& series, const Term& term);

}  // namespace tutti::perftest::tune
