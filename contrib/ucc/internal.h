// What ucc_info, ucc_perftest and ucc_test_mpi import from libucc beyond ucc.h, as of UCC 1.8.
#pragma once

#include <ucc/api/ucc.h>

#include <array>
#include <cstdio>

namespace tutti::ucc {

// UCC's ucc_mc_buffer_header_t, whose fields its callers read.
struct Allocation {
  ucc_memory_type_t type;
  int is_from_pool;
  void* data;
};

// It returns 0 for a value that it refuses, and may throw.
using IniHandler = int (*)(void* context, const char* section, const char* name, const char* value);

}  // namespace tutti::ucc

// NOLINTBEGIN(readability-identifier-naming): UCC names them.
extern "C" {

// By a datatype's number.
extern const std::array<size_t, UCC_DT_PREDEFINED_LAST> ucc_dt_predefined_sizes;

ucc_status_t ucc_mc_available(ucc_memory_type_t type);
ucc_status_t ucc_mc_alloc(tutti::ucc::Allocation** allocation, size_t bytes,
                          ucc_memory_type_t type);
ucc_status_t ucc_mc_free(tutti::ucc::Allocation* allocation);
ucc_status_t ucc_mc_memcpy(void* to, const void* from, size_t bytes, ucc_memory_type_t to_type,
                           ucc_memory_type_t from_type);
ucc_status_t ucc_mc_memset(void* data, int value, size_t bytes, ucc_memory_type_t type);

// Reads a number such as "64", "4k" or "1MB", in binary units.
ucc_status_t ucc_str_to_memunits(const char* text, size_t* number);
// Gives 0, or less for a line that is no INI or that `handler` refuses.
int ucc_ini_parse_file(FILE* file, tutti::ucc::IniHandler handler, void* context);
void ucc_config_parser_print_all_opts(FILE* stream, const char* prefix,
                                      ucc_config_print_flags_t flags, void* tables);
}
// NOLINTEND(readability-identifier-naming)
