// The kernels for every card. nvcc compiles this file to PTX, and ../host/host.cpp includes it.
//
// Neither compiler may fuse a multiplication with an addition, so a value's bits
// cannot depend on which copy of an unrolled loop computed it.
#include "args.cuh"

#ifdef __CUDACC__
#include "platform.cuh"
#endif

#include "common.cuh"

#include "rows.cuh"
#include "streams.cuh"

#include "widen.cuh"
#include "heads.cuh"

#include "runs.cuh"
#include "stage.cuh"
#include "product.cuh"
#include "cores.cuh"
#include "routing.cuh"
#include "experts.cuh"

#include "cache.cuh"
#include "attend_f16.cuh"
#include "attend_plain.cuh"
#include "ordered.cuh"

#include "rank.cuh"
#include "pick.cuh"

#include "huffman.cuh"
#include "unpack.cuh"
