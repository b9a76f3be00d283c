// tutti_perftest --tune: times every candidate and writes a tuning file. See docs/guide/tuning.md.
#pragma once

namespace tutti::perftest::tune {

// Whether this command line is the tuner's.
bool wanted(int argc, const char* const* argv);
// Returns the exit status.
int main(int argc, const char* const* argv);

}  // namespace tutti::perftest::tune
