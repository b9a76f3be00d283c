// Finds the libnccl.so.2 that the program would have loaded without the drop-in, and loads it.
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <fstream>
#include <span>

#include "real.h"

namespace tutti::drop_in {
namespace {

constexpr std::string_view kLibraryName = "libnccl.so.2";

// Loaded objects, by the names with which dlopen finds them. The program comes first.
std::vector<std::string> loaded_objects() {
  std::vector<std::string> names;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t /*size*/, void* list) {
        static_cast<std::vector<std::string>*>(list)->emplace_back(object->dlpi_name);
        return 0;
      },
      &names);
  return names;
}

// The value of an entry in an object's dynamic section, or 0. The loader has relocated addresses.
uintptr_t dynamic_entry(const link_map& object, ElfW(Sxword) tag) {
  for (const ElfW(Dyn)* each = object.l_ld; each->d_tag != DT_NULL; ++each) {
    if (each->d_tag == tag) return each->d_un.d_val;
  }
  return 0;
}

// NOLINTBEGIN(performance-no-int-to-ptr)
const link_map& map_of(void* handle) {
  link_map* object = nullptr;
  dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&object));
  return *object;
}

bool needs_nccl(const link_map& object) {
  const auto* const strings = reinterpret_cast<const char*>(dynamic_entry(object, DT_STRTAB));
  for (const ElfW(Dyn)* each = object.l_ld; each->d_tag != DT_NULL; ++each) {
    if (each->d_tag == DT_NEEDED && strings + each->d_un.d_val == kLibraryName) return true;
  }
  return false;
}

// NCCL calls some of its own exports, which the loader binds to the drop-in. RTLD_DEEPBIND would
// also take the library's malloc away from a preloaded allocator, and comes too late where CuPy has
// loaded it. So those entries are pointed back at the library.
void bind_to_itself(const link_map& object) {
  const auto* const symbols = reinterpret_cast<const ElfW(Sym)*>(dynamic_entry(object, DT_SYMTAB));
  const auto* const strings = reinterpret_cast<const char*>(dynamic_entry(object, DT_STRTAB));
  const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  for (const auto& [table, bytes] : {std::pair(DT_RELA, DT_RELASZ), {DT_JMPREL, DT_PLTRELSZ}}) {
    const std::span entries(reinterpret_cast<const ElfW(Rela)*>(dynamic_entry(object, table)),
                            dynamic_entry(object, bytes) / sizeof(ElfW(Rela)));
    for (const ElfW(Rela) & each : entries) {
      const ElfW(Sym) & symbol = symbols[ELF64_R_SYM(each.r_info)];
      const std::string_view name = strings + symbol.st_name;
      if (symbol.st_shndx == SHN_UNDEF || ELF64_ST_TYPE(symbol.st_info) != STT_FUNC ||
          !(name.starts_with("nccl") || name.starts_with("pnccl")))
        continue;
      const uintptr_t place = object.l_addr + each.r_offset;
      if (mprotect(reinterpret_cast<void*>(place / page * page), page, PROT_READ | PROT_WRITE) != 0)
        fail(ncclSystemError, "cannot bind ", object.l_name, " to its own functions");
      *reinterpret_cast<uintptr_t*>(place) = object.l_addr + symbol.st_value + each.r_addend;
    }
  }
}
// NOLINTEND(performance-no-int-to-ptr)

// Its RPATH, LD_LIBRARY_PATH, its RUNPATH and the system's folders, in the loader's order.
void add_search_path(void* handle, std::vector<std::string>& files) {
  Dl_serinfo sizes{};
  if (dlinfo(handle, RTLD_DI_SERINFOSIZE, &sizes) != 0) return;
  std::vector<Dl_serinfo> room(sizes.dls_size / sizeof sizes + 1, sizes);
  if (dlinfo(handle, RTLD_DI_SERINFO, room.data()) != 0) return;
  const Dl_serpath* const folders = room.front().dls_serpath;
  for (const Dl_serpath& each : std::span(folders, sizes.dls_cnt))
    files.push_back(text(each.dls_name, "/", kLibraryName));
}

// The likeliest first: one that is loaded; where the objects that need NCCL look; pip's, beside any
// Python module; where all other objects look; and what ldconfig knows.
std::vector<std::string> candidates() {
  std::vector<std::string> loaded;
  std::vector<std::string> needed;
  std::vector<std::string> wheels;
  std::vector<std::string> others;
  for (const std::string& name : loaded_objects()) {
    const std::unique_ptr<void, int (*)(void*)> handle(
        dlopen(name.empty() ? nullptr : name.c_str(), RTLD_LAZY | RTLD_NOLOAD), dlclose);
    if (!handle || (!name.empty() && name.find('/') == std::string::npos)) continue;  // the vDSO
    if (name.find("/libnccl.so") != std::string::npos) loaded.push_back(name);
    add_search_path(handle.get(), needs_nccl(map_of(handle.get())) ? needed : others);
    if (const size_t at = name.rfind("-packages/"); at != std::string::npos)
      wheels.push_back(text(name.substr(0, at), "-packages/nvidia/nccl/lib/", kLibraryName));
  }
  std::ifstream cache("/etc/ld.so.cache");
  for (std::string word; std::getline(cache, word, '\0');) {
    if (word.starts_with('/') && word.ends_with(kLibraryName)) others.push_back(word);
  }
  for (const auto* more : {&needed, &wheels, &others})
    loaded.insert(loaded.end(), more->begin(), more->end());
  return loaded;
}

// Only a success is kept, as the program may yet load what leads to it.
void* real_library() {
  static std::mutex mutex;
  static void* found = nullptr;
  const std::scoped_lock lock(mutex);
  if (found) return found;
  std::set<std::string> tried;
  for (const std::string& path : candidates()) {
    if (!tried.insert(path).second || access(path.c_str(), R_OK) != 0) continue;
    void* const handle = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (!handle) {
      log(Level::info, text("cannot load the real NCCL: ", dlerror()));
    } else if (dlsym(handle, "tutti_real_nccl_path") || !dlsym(handle, "ncclGetVersion")) {
      dlclose(handle);
    } else {
      bind_to_itself(map_of(handle));
      log(Level::info, "the real NCCL is " + path);
      return found = handle;
    }
  }
  return nullptr;
}

}  // namespace

void* find_in_real_library(const char* name) {
  void* const library = real_library();
  return library ? dlsym(library, name) : nullptr;
}

void* real_symbol(const char* name) {
  if (void* const symbol = find_real(name)) return symbol;
  if (find_real("ncclGetVersion"))
    fail(ncclInvalidUsage, "this needs the real NCCL, whose version has no ", name);
  fail(ncclInvalidUsage, "this needs the real NCCL, and the only ", kLibraryName,
       " is Tutti's drop-in; install NCCL, or add its folder to LD_LIBRARY_PATH");
}

}  // namespace tutti::drop_in

using namespace tutti::drop_in;

extern "C" {

const char* tutti_real_nccl_path() {
  const char* path = nullptr;
  guarded(__func__, [&] {
    if (void* const library = real_library()) path = map_of(library).l_name;
  });
  return path;
}

// The real library's, since the program was built for that, and its device code depends on it.
ncclResult_t ncclGetVersion(int* version) {
  return guarded(__func__, [&] {
    required(version, "version") = NCCL_VERSION(2, 32, 0);
    if (find_real("ncclGetVersion")) finish_real(call_real("ncclGetVersion", version));
  });
}

}  // extern "C"
