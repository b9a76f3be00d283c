// tutti_perftest. See docs/guide/measuring.md.
#include "sweep/sweep.h"
#include "tune/tune.h"

int main(int argc, char** argv) {
  using namespace tutti::perftest;
  return tune::wanted(argc, argv) ? tune::main(argc, argv) : sweep::main(argc, argv);
}
