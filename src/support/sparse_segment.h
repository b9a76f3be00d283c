// Shared segments whose pages take memory only once they are touched or reserved.
#pragma once

#include "support/os.h"

namespace tutti {

// As create_segment, but no page is reserved.
Descriptor create_sparse_segment(size_t bytes);
void reserve_pages(const Descriptor& segment, size_t offset, size_t bytes);
// Maps a part's pages at once, ahead of its writes. Before Linux 5.14 it does nothing.
void populate_pages(std::byte* data, size_t bytes);

// Whether touching a page that is not reserved could raise SIGBUS, as under strict overcommit.
// Elsewhere a want of memory is the OOM killer's business, whether pages are reserved or not.
bool kernel_may_refuse_pages();

}  // namespace tutti
