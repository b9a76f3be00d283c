#include "tl/ucx/imports.h"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <span>

#include "support/arithmetic.h"

// NOLINTBEGIN(performance-no-int-to-ptr): the loader's tables hold addresses as numbers
namespace tutti::ucx {
namespace {

// A shared library in memory.
class LoadedObject {
 public:
  explicit LoadedObject(const dl_phdr_info& info)
      : base_(info.dlpi_addr), segments_(info.dlpi_phdr, info.dlpi_phnum) {}

  bool holds(const void* address) const {
    return std::ranges::any_of(segments_, [&](const Elf64_Phdr& each) {
      return each.p_type == PT_LOAD &&
             reinterpret_cast<uintptr_t>(address) - base_ - each.p_vaddr < each.p_memsz;
    });
  }

  // A build with -fno-plt has its imports in the second table.
  void redirect(std::string_view import, void* replacement) const {
    const auto* const symbols = table<Elf64_Sym>(DT_SYMTAB);
    const auto* const names = table<char>(DT_STRTAB);
    for (const auto& [start, bytes] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}}) {
      for (const Elf64_Rela& each :
           std::span(table<Elf64_Rela>(start), entry(bytes) / sizeof(Elf64_Rela))) {
        if (names + symbols[ELF64_R_SYM(each.r_info)].st_name == import)
          write(base_ + each.r_offset, replacement);
      }
    }
  }

 private:
  Elf64_Phdr segment(uint32_t type) const {
    const auto found = std::ranges::find(segments_, type, &Elf64_Phdr::p_type);
    return found == segments_.end() ? Elf64_Phdr{} : *found;
  }

  // Of the dynamic section; 0 where it has none.
  uintptr_t entry(int tag) const {
    const auto* each = reinterpret_cast<const Elf64_Dyn*>(base_ + segment(PT_DYNAMIC).p_vaddr);
    while (each->d_tag != DT_NULL && each->d_tag != tag) ++each;
    return each->d_tag == tag ? each->d_un.d_val : 0;
  }

  // glibc has added the base to these entries, and musl has not.
  template <class T>
  const T* table(int tag) const {
    const uintptr_t address = entry(tag);
    return reinterpret_cast<const T*>(address < base_ ? base_ + address : address);
  }

  // The loader has made the whole pages of one segment read-only.
  void write(uintptr_t slot, void* value) const {
    const size_t page_bytes = getpagesize();
    const Elf64_Phdr relro = segment(PT_GNU_RELRO);
    const uintptr_t start = base_ + relro.p_vaddr;
    const bool is_protected = slot >= round_down(start, page_bytes) &&
                              slot < round_down(start + relro.p_memsz, page_bytes);
    void* const page = reinterpret_cast<void*>(round_down(slot, page_bytes));
    if (is_protected && mprotect(page, page_bytes, PROT_READ | PROT_WRITE) != 0) return;
    *reinterpret_cast<void**>(slot) = value;
    if (is_protected) mprotect(page, page_bytes, PROT_READ);
  }

  uintptr_t base_;
  std::span<const Elf64_Phdr> segments_;
};

}  // namespace

void redirect_import(const void* in_library, std::string_view import, void* replacement) {
  auto visit = [&](const LoadedObject& object) {
    if (object.holds(in_library)) object.redirect(import, replacement);
  };
  const auto each = [](dl_phdr_info* info, size_t /*bytes*/, void* visitor) {
    (*static_cast<decltype(visit)*>(visitor))(LoadedObject(*info));
    return 0;
  };
  dl_iterate_phdr(each, &visit);
}

}  // namespace tutti::ucx
// NOLINTEND(performance-no-int-to-ptr)
