// The few types and constants of NVML's C ABI that Tutti uses, so that it builds without nvml.h.
#pragma once

namespace tutti::nvml {

using Status = int;
inline constexpr Status kSuccess = 0;
inline constexpr Status kInvalidArgument = 2;
inline constexpr Status kNotSupported = 3;
inline constexpr Status kFunctionNotFound = 13;

using Device = struct OpaqueDevice*;

struct PciInfo {
  char short_address[16];
  unsigned domain;
  unsigned bus;
  unsigned device;
  unsigned device_id;
  unsigned subsystem_id;
  char address[32];
};

inline constexpr unsigned kTextBytes = 96;  // holds any name or UUID

inline constexpr int kLinkActive = 1;
inline constexpr int kRemoteIsSwitch = 2;

inline constexpr int kPeerRead = 0;
inline constexpr int kPeerWrite = 1;
inline constexpr int kPeerOk = 0;
inline constexpr int kPeerUnknown = 6;

inline constexpr int kSmClock = 1;
// Bits of nvmlDeviceGetCurrentClocksThrottleReasons.
inline constexpr unsigned long long kClockSetting = 0x2;
inline constexpr unsigned long long kPower = 0x4 | 0x80;
inline constexpr unsigned long long kHardwareSlowdown = 0x8;
inline constexpr unsigned long long kHeat = 0x20 | 0x40;

// A common ancestor is 0 within a board, then 10 for one switch, up to 50 across NUMA nodes.
inline constexpr int kAncestorStep = 10;

}  // namespace tutti::nvml
