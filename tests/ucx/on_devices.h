// For tests of device memory over UCX, whose ranks are threads of one child.
#pragma once

#include "tests/device/device.h"
#include "tests/ucx/ucx.h"

namespace tutti::test {

class UcxOnDevices : public UcxTest {
 protected:
  void SetUp() override {
    UcxTest::SetUp();
    if (const std::string why = why_no_device(); !why.empty()) GTEST_SKIP() << why;
  }

  static void run(int size, const Body& body) {
    on_processes(1, [&](Rank& /*only*/) { on_devices(size, body); });
  }

 private:
  ScopedVariable transports_{"TUTTI_TLS", "^nccl"};
};

}  // namespace tutti::test
