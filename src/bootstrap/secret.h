// The cryptography by which ranks tell each other from strangers. All of it is Nettle's.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tutti {

// Zeroed, it is one that anybody has.
using Secret = std::array<unsigned char, 32>;
using PublicKey = std::array<unsigned char, 32>;

Secret random_secret();
// One that takes both `secret` and `text` to know.
Secret derive_secret(const Secret& secret, std::string_view text);

// Two ranks that know each other's public key have a secret that nobody else has.
PublicKey public_key_of(const Secret& private_key);
Secret agree_on_secret(const Secret& private_key, const PublicKey& theirs);

// Encrypts and signs. Each message under one secret has its own `number`.
inline constexpr size_t kSealBytes = 16;
std::string seal(const Secret& secret, uint64_t number, std::string_view message);
// Nothing unless it was sealed with that secret and number.
std::optional<std::string> unseal(const Secret& secret, uint64_t number, std::string_view sealed);

}  // namespace tutti
