// Each transport's table. A new transport adds its function here and its entry in list.cpp.
#pragma once

#include "core/transport/transport.h"

namespace tutti {

Transport self_transport();
Transport shm_transport();
Transport cuda_transport();
Transport nccl_transport();
Transport hier_transport();
Transport ucx_transport();

}  // namespace tutti
