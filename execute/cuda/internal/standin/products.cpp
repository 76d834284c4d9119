// cuBLASLt. As in the real one, the order of a sum follows from the algorithm, and the
// algorithm that it recommends follows from the whole shape.
#include <cublasLt.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "standin.h"

namespace {

struct Library {};

struct Operation {
    int32_t transpose_a = CUBLAS_OP_N;
};

struct Layout {
    cudaDataType type;
    uint64_t rows, columns, stride;

    size_t width() const { return type == CUDA_R_32F ? 4 : 2; }
    size_t bytes() const { return ((columns - 1) * stride + rows) * width(); }
};

struct Preference {
    uint64_t workspace = 0;
    uint32_t alignments[4] = {256, 256, 256, 256};
};

struct Algorithm {
    uint32_t tile;
    int32_t splits;     // if not 1, the batch decides where K is split
    uint32_t scheme;
    uint32_t run;       // products that are summed before they join the total
    uint32_t alignment; // of every address and stride
    uint64_t least_columns, workspace;
};

Algorithm read(const cublasLtMatmulAlgo_t *opaque) {
    Algorithm a;
    std::memcpy(&a, opaque, sizeof a);
    REQUIRE(a.run > 0, "the algorithm was never chosen");
    return a;
}

uint32_t run_for(const Layout &d) { return 4 + (d.rows / 16 + d.columns) % 13; }

// D = Aᵀ × B, by columns.
struct Shape {
    Layout a, b, d;

    Shape(cublasLtHandle_t library, cublasLtMatmulDesc_t op, cublasLtMatrixLayout_t A, cublasLtMatrixLayout_t B, cublasLtMatrixLayout_t C,
          cublasLtMatrixLayout_t D)
        : a(get<Layout>(A)), b(get<Layout>(B)), d(get<Layout>(D)) {
        get<Library>(library);
        REQUIRE(get<Operation>(op).transpose_a == CUBLAS_OP_T && C == D, "the stand-in has only transposed products, in place");
        REQUIRE(a.rows == b.rows && a.columns == d.rows && b.columns == d.columns, "the shapes do not agree");
        REQUIRE(a.type == b.type && d.type == CUDA_R_32F, "the types do not agree");
    }
};

std::vector<float> widened(const Layout &l, const void *values) {
    std::vector<float> all(l.rows * l.columns);
    for (size_t column = 0; column < l.columns; column++)
        for (size_t row = 0; row < l.rows; row++) {
            size_t at = column * l.stride + row;
            if (l.type == CUDA_R_16F) {
                all[column * l.rows + row] = static_cast<const _Float16 *>(values)[at];
                continue;
            }
            uint32_t bits = l.width() == 4 ? static_cast<const uint32_t *>(values)[at] : uint32_t(static_cast<const uint16_t *>(values)[at]) << 16;
            std::memcpy(&all[column * l.rows + row], &bits, 4);
        }
    return all;
}

void multiply(const Shape &s, const void *A, const void *B, float *D, size_t run) {
    std::vector<float> a = widened(s.a, A), b = widened(s.b, B);
    size_t depth = s.a.rows;
    for (size_t column = 0; column < s.d.columns; column++)
        for (size_t row = 0; row < s.d.rows; row++) {
            float total = 0;
            for (size_t first = 0; first < depth; first += run) {
                float sum = 0;
                for (size_t k = first; k < std::min(first + run, depth); k++) sum += a[row * depth + k] * b[column * depth + k];
                total += sum;
            }
            D[column * s.d.stride + row] = total;
        }
}

template <class T> cublasStatus_t set(T &to, const void *from, size_t size) {
    REQUIRE(size == sizeof to, "the attribute has another size");
    std::memcpy(&to, from, size);
    return CUBLAS_STATUS_SUCCESS;
}

template <class T, class Handle> cublasStatus_t create(Handle *handle, T value = {}) {
    ENTER;
    *handle = reinterpret_cast<Handle>(make(value));
    return CUBLAS_STATUS_SUCCESS;
}

template <class T> cublasStatus_t discard(void *handle) {
    ENTER;
    destroy<T>(handle);
    return CUBLAS_STATUS_SUCCESS;
}

} // namespace

size_t cublasLtGetVersion() { return 1; }
const char *cublasLtGetStatusString(cublasStatus_t) { return "the stand-in's error"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t *library) {
    REQUIRE(has_context(), "this thread has no context");
    return create<Library>(library);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *op, cublasComputeType_t sums, cudaDataType_t scalars) {
    REQUIRE(sums == CUBLAS_COMPUTE_32F && scalars == CUDA_R_32F, "the sums are not float32");
    return create<Operation>(op);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type, uint64_t rows, uint64_t columns, int64_t stride) {
    REQUIRE(type == CUDA_R_32F || type == CUDA_R_16BF || type == CUDA_R_16F, "the stand-in lacks that type");
    REQUIRE(rows >= 1 && columns >= 1 && rows <= INT32_MAX && columns <= INT32_MAX, "a size is out of range");
    REQUIRE(stride >= int64_t(rows), "the leading dimension is less than the rows");
    return create(layout, Layout{type, rows, columns, uint64_t(stride)});
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *wishes) { return create<Preference>(wishes); }
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t op) { return discard<Operation>(op); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return discard<Layout>(layout); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t wishes) { return discard<Preference>(wishes); }

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t op, cublasLtMatmulDescAttributes_t name, const void *value, size_t size) {
    ENTER;
    REQUIRE(name == CUBLASLT_MATMUL_DESC_TRANSA, "the stand-in lacks that attribute");
    return set(get<Operation>(op).transpose_a, value, size);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t wishes, cublasLtMatmulPreferenceAttributes_t name,
                                                    const void *value, size_t size) {
    ENTER;
    Preference &p = get<Preference>(wishes);
    if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return set(p.workspace, value, size);
    unsigned matrix = name - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    REQUIRE(matrix < 4, "the stand-in lacks that attribute");
    return set(p.alignments[matrix], value, size);
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t *opaque, cublasLtMatmulAlgoConfigAttributes_t name, void *value,
                                                    size_t size, size_t *written) {
    Algorithm a = read(opaque);
    std::map<int, uint32_t> attributes = {
        {CUBLASLT_ALGO_CONFIG_ID, 7},
        {CUBLASLT_ALGO_CONFIG_TILE_ID, a.tile},
    };
    REQUIRE(size == 4 && attributes.count(name), "no such attribute of that size");
    std::memcpy(value, &attributes[name], *written = size);
    return CUBLAS_STATUS_SUCCESS;
}

// Tiles 1 and 2 can only split K.
cublasStatus_t cublasLtMatmulAlgoConfigSetAttribute(cublasLtMatmulAlgo_t *opaque, cublasLtMatmulAlgoConfigAttributes_t name,
                                                    const void *value, size_t size) {
    REQUIRE(name == CUBLASLT_ALGO_CONFIG_SPLITK_NUM || name == CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME, "the stand-in lacks that attribute");
    Algorithm a = read(opaque);
    if (a.tile <= 2) return CUBLAS_STATUS_NOT_SUPPORTED;
    name == CUBLASLT_ALGO_CONFIG_SPLITK_NUM ? set(a.splits, value, size) : set(a.scheme, value, size);
    std::memcpy(opaque, &a, sizeof a);
    return CUBLAS_STATUS_SUCCESS;
}

// For many rows, the only algorithms that take every product are the last two. A few rows are first
// offered a tile with other bits, and then one with the same if it is kept from splitting K.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t library, cublasLtMatmulDesc_t op, cublasLtMatrixLayout_t A, cublasLtMatrixLayout_t B,
                                              cublasLtMatrixLayout_t C, cublasLtMatrixLayout_t D, cublasLtMatmulPreference_t wishes, int most,
                                              cublasLtMatmulHeuristicResult_t found[], int *count) {
    ENTER_CONTEXT;
    const Preference &p = get<Preference>(wishes);
    REQUIRE(p.workspace >= (faulty("hopper") ? 32u : 4u) << 20, "the workspace is smaller than the manual recommends for this card");
    uint32_t alignment = *std::max_element(p.alignments, p.alignments + 4);
    std::vector<Algorithm> all = {
        {1, 4, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 8, alignment, 1, p.workspace},
        {2, -2, CUBLASLT_REDUCTION_SCHEME_NONE, 8, alignment, 1, p.workspace},
        {3, 1, CUBLASLT_REDUCTION_SCHEME_NONE, 5, alignment, 8, 0},
        {4, 1, CUBLASLT_REDUCTION_SCHEME_NONE, 8, alignment, 1, p.workspace},
        {5, 1, CUBLASLT_REDUCTION_SCHEME_NONE, 6, alignment, 1, p.workspace},
    };
    if (Shape(library, op, A, B, C, D).d.columns <= 16) {
        all[3] = {6, 1, CUBLASLT_REDUCTION_SCHEME_NONE, 7, alignment, 1, 0};
        all[4] = {7, 2, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 8, alignment, 1, 0};
    }
    if (faulty("only-split-k")) all.resize(2);
    *count = 0;
    for (const Algorithm &a : all)
        if (*count < most) {
            found[*count] = {{}, a.workspace, CUBLAS_STATUS_SUCCESS, 1, {}};
            std::memcpy(&found[(*count)++].algo, &a, sizeof a);
        }
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t library, cublasLtMatmulDesc_t op, cublasLtMatrixLayout_t A, cublasLtMatrixLayout_t B,
                                       cublasLtMatrixLayout_t C, cublasLtMatrixLayout_t D, const cublasLtMatmulAlgo_t *opaque,
                                       cublasLtMatmulHeuristicResult_t *needs) {
    ENTER_CONTEXT;
    Algorithm a = read(opaque);
    needs->workspaceSize = a.workspace;
    return Shape(library, op, A, B, C, D).d.columns < a.least_columns ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t library, cublasLtMatmulDesc_t op, const void *alpha, const void *A, cublasLtMatrixLayout_t a_layout,
                              const void *B, cublasLtMatrixLayout_t b_layout, const void *beta, const void *C, cublasLtMatrixLayout_t c_layout, void *D,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *opaque, void *workspace, size_t room, cudaStream_t stream) {
    ENTER_CONTEXT;
    Shape s(library, op, a_layout, b_layout, c_layout, d_layout);
    Algorithm a = opaque ? read(opaque) : Algorithm{1, 4, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 1, 16, 1, 0};
    REQUIRE(*static_cast<const float *>(alpha) == 1 && *static_cast<const float *>(beta) == 0 && C == D, "the stand-in has only plain products");
    REQUIRE(room >= a.workspace && reinterpret_cast<uintptr_t>(workspace) % 256 == 0, "the workspace is too small, or not aligned to 256 bytes");
    if (s.d.columns < a.least_columns) return CUBLAS_STATUS_NOT_SUPPORTED;
    if (faulty("tile-4-never-runs") && a.tile == 4) return CUBLAS_STATUS_EXECUTION_FAILED;

    const struct {
        uintptr_t start, size, stride;
    } ranges[] = {
        {reinterpret_cast<uintptr_t>(D), s.d.bytes(), s.d.stride * s.d.width()},
        {reinterpret_cast<uintptr_t>(workspace), room, 0},
        {reinterpret_cast<uintptr_t>(A), s.a.bytes(), s.a.stride * s.a.width()},
        {reinterpret_cast<uintptr_t>(B), s.b.bytes(), s.b.stride * s.b.width()},
    };
    Task task;
    for (auto &r : ranges) {
        REQUIRE((r.start | r.stride) % a.alignment == 0, "an address or a leading dimension is less aligned than the algorithm was told");
        for (auto *written = ranges; written < ranges + 2 && written < &r; written++)
            REQUIRE(r.start + r.size <= written->start || written->start + written->size <= r.start, "what is written overlaps another matrix");
        if (r.size > 0) task.uses.push_back(device_block(r.start, r.size));
    }
    task.run = [=] {
        size_t spoilt = std::min<size_t>(a.workspace, 1 << 16); // all of it would be slow
        std::memset(static_cast<char *>(workspace) + a.workspace - spoilt, 0xff, spoilt);
        multiply(s, A, B, static_cast<float *>(D), a.splits == 1 ? a.run : run_for(s.d));
    };
    return launch(stream, std::move(task)) ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}
