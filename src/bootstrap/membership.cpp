#include "bootstrap/membership.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "support/error.h"
#include "support/os.h"

namespace tutti {
namespace {

constexpr std::string_view kIdMagic = "tutti-id-1";

}  // namespace

uint64_t key_of(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
  for (const char each : text) hash = (hash ^ static_cast<unsigned char>(each)) * 0x100000001b3;
  return hash;
}

uint64_t machine_key() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return key_of(boot + link_target("/proc/self/ns/net"));
}

uint64_t user_id() {
  const uint64_t user = getuid();
  std::ifstream ranges("/proc/self/uid_map");
  for (uint64_t inside = 0, outside = 0, count = 0; ranges >> inside >> outside >> count;) {
    if (user - inside < count) return outside + user - inside;
  }
  return user;
}

PeerAddress own_place() {
  const uint64_t machine = machine_key();
  return {machine, key_of(fmt::format("{} {}", machine, user_id()))};
}

tutti_id_t make_id() {
  tutti_id_t id{};
  fmt::format_to(&id.bytes[0], "{} {:016x}", kIdMagic, random_word());
  return id;
}

uint64_t key_of(const tutti_id_t& id) {
  const std::string_view text(reinterpret_cast<const char*>(id.bytes), sizeof id.bytes);
  if (!text.starts_with(kIdMagic)) refuse("options.id was not made by tutti_id_create");
  return key_of(text);
}

void inherit_addresses(const Membership& parent, std::span<const int32_t> members,
                       Membership& child) {
  child.nonce = parent.nonce;
  const auto is_remote = [&](int32_t member) {
    return parent.addresses[member].host != parent.addresses[parent.rank].host;
  };
  if (parent.addresses.empty() || std::ranges::none_of(members, is_remote)) return;
  child.listener = parent.listener;
  child.secret = parent.secret;
  child.private_key = parent.private_key;
  for (const int32_t member : members) child.addresses.push_back(parent.addresses[member]);
}

}  // namespace tutti
