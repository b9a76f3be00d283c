// HMAC-SHA256, X25519 and ChaCha20-Poly1305.
#include "bootstrap/secret.h"

#include <nettle/chacha-poly1305.h>
#include <nettle/curve25519.h>
#include <nettle/hmac.h>
#include <nettle/memops.h>
#include <unistd.h>

#include <cstring>

#include "support/error.h"

namespace tutti {
namespace {

static_assert(sizeof(Secret) == SHA256_DIGEST_SIZE);
static_assert(sizeof(Secret) == CHACHA_POLY1305_KEY_SIZE);
static_assert(sizeof(PublicKey) == CURVE25519_SIZE);
static_assert(kSealBytes == CHACHA_POLY1305_DIGEST_SIZE);

const uint8_t* bytes_in(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

// Nettle 4 has dropped the length.
template <size_t kBytes>
std::array<uint8_t, kBytes> take_digest(auto digest, auto& state) {
  std::array<uint8_t, kBytes> result{};
  if constexpr (requires { digest(&state, result.data()); }) {
    digest(&state, result.data());
  } else {
    digest(&state, kBytes, result.data());
  }
  return result;
}

// Encrypts or decrypts into `output`, and gives the signature.
std::array<uint8_t, kSealBytes> run_cipher(auto cipher, const Secret& secret, uint64_t number,
                                           std::string_view input, std::string& output) {
  std::array<uint8_t, CHACHA_POLY1305_NONCE_SIZE> nonce{};
  std::memcpy(nonce.data(), &number, sizeof number);
  chacha_poly1305_ctx state{};
  chacha_poly1305_set_key(&state, secret.data());
  chacha_poly1305_set_nonce(&state, nonce.data());
  output.resize(input.size());
  cipher(&state, input.size(), reinterpret_cast<uint8_t*>(output.data()), bytes_in(input));
  return take_digest<kSealBytes>(chacha_poly1305_digest, state);
}

}  // namespace

Secret random_secret() {
  Secret secret;
  if (getentropy(secret.data(), secret.size()) != 0) fail_with_errno("get random bytes");
  return secret;
}

Secret derive_secret(const Secret& secret, std::string_view text) {
  hmac_sha256_ctx state{};
  hmac_sha256_set_key(&state, secret.size(), secret.data());
  hmac_sha256_update(&state, text.size(), bytes_in(text));
  return take_digest<sizeof(Secret)>(hmac_sha256_digest, state);
}

PublicKey public_key_of(const Secret& private_key) {
  PublicKey key;
  curve25519_mul_g(key.data(), private_key.data());
  return key;
}

Secret agree_on_secret(const Secret& private_key, const PublicKey& theirs) {
  Secret agreed;
  curve25519_mul(agreed.data(), private_key.data(), theirs.data());
  return derive_secret(agreed, "a pair's");
}

std::string seal(const Secret& secret, uint64_t number, std::string_view message) {
  std::string sealed;
  const auto signature = run_cipher(chacha_poly1305_encrypt, secret, number, message, sealed);
  return sealed.append(signature.begin(), signature.end());
}

std::optional<std::string> unseal(const Secret& secret, uint64_t number, std::string_view sealed) {
  if (sealed.size() < kSealBytes) return std::nullopt;
  const size_t bytes = sealed.size() - kSealBytes;
  std::string message;
  const auto signature =
      run_cipher(chacha_poly1305_decrypt, secret, number, sealed.substr(0, bytes), message);
  if (memeql_sec(signature.data(), &sealed[bytes], kSealBytes) == 0) return std::nullopt;
  return message;
}

}  // namespace tutti
