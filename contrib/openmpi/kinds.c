#include "kinds.h"

#include <dlfcn.h>
#include <stdint.h>
#include <string.h>
#include <strings.h>

#define NAME(name) #name,
static const char* const names[] = {FOR_EACH_COLLECTIVE(NAME)};

const char* name_of_kind(kind_t kind) { return names[kind]; }

kind_t kind_named(const char* name, size_t length) {
  for (int each = 0; each < KINDS; ++each) {
    if (length == strlen(names[each]) && strncasecmp(name, names[each], length) == 0) return each;
  }
  return KINDS;
}

static kind_t look_up(const void* code) {
  Dl_info info;
  const char* name = dladdr(code, &info) && info.dli_sname ? strstr(info.dli_sname, "MPI_") : NULL;
  if (!name) return KINDS;
  name += strlen("MPI_");
  if (*name == 'I') ++name;
  return kind_named(name, strlen(name));
}

/* dladdr is slow, so each answer is kept in one word with its address. */
kind_t kind_bound_at(const void* code) {
  enum { PLACES = 512, ANSWERS = 32 };
  static uint64_t known[PLACES];
  const uint64_t address = (uintptr_t)code;
  uint64_t* place = NULL;
  for (int step = 0; step < PLACES; ++step) {
    place = &known[(address + step) % PLACES];
    const uint64_t entry = __atomic_load_n(place, __ATOMIC_RELAXED);
    if (entry / ANSWERS == address) return entry % ANSWERS;
    if (entry == 0) break;
  }
  const kind_t kind = look_up(code);
  __atomic_store_n(place, address * ANSWERS + kind, __ATOMIC_RELAXED);
  return kind;
}
