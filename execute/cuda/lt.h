//go:build cuda

// The C side of lt.go, which alone includes it.
#include <cublasLt.h>
#include <cuda.h>
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>

// cuBLASLt is loaded by name, so that one binary serves CUDA 12 and 13, in which these
// functions are alike. Its descriptors are not alike in size, so it allocates them itself.
#define LT_FUNCTIONS(X) \
    X(Create) X(GetVersion) X(GetStatusString) X(Matmul) \
    X(MatmulDescCreate) X(MatmulDescSetAttribute) X(MatmulDescDestroy) \
    X(MatrixLayoutCreate) X(MatrixLayoutDestroy) \
    X(MatmulPreferenceCreate) X(MatmulPreferenceSetAttribute) X(MatmulPreferenceDestroy) \
    X(MatmulAlgoGetHeuristic) X(MatmulAlgoCheck) \
    X(MatmulAlgoConfigGetAttribute) X(MatmulAlgoConfigSetAttribute)

#define DECLARE(name) __typeof__(&cublasLt##name) name;
static struct {
    LT_FUNCTIONS(DECLARE)
    cublasLtHandle_t handle; // any thread may use it, with the context current
} lt;

// Returns NULL, or the loader's complaint, which lasts until this thread next calls the loader.
static const char *lt_load(const char *file) {
    void *library = dlopen(file, RTLD_NOW);
#define FIND(name) if (!library || !(lt.name = dlsym(library, "cublasLt" #name))) return dlerror();
    LT_FUNCTIONS(FIND)
    return NULL;
}

static cublasStatus_t lt_create(void) { return lt.Create(&lt.handle); }
static size_t lt_version(void) { return lt.GetVersion(); }
static const char *lt_describe(cublasStatus_t status) { return lt.GetStatusString(status); }

typedef struct {
    CUdeviceptr out, a, weights, workspace;
    size_t room; // of the workspace
    int64_t m, n, k, out_stride, a_stride, weight_stride;
    cudaDataType type; // of A and the weights
} product;

typedef struct {
    cublasLtMatmulDesc_t op;
    cublasLtMatrixLayout_t weights, a, out;
} descriptors;

#define THEN(call) if (status == CUBLAS_STATUS_SUCCESS) status = (call)

// cuBLASLt stores by columns, so it sees every matrix transposed: Outᵀ = Weights × Aᵀ.
// CUBLAS_COMPUTE_32F sums in float32, and does not round float32 inputs to TF32.
static cublasStatus_t describe(const product *p, descriptors *d) {
    int32_t transpose = CUBLAS_OP_T;
    *d = (descriptors){0};
    cublasStatus_t status = lt.MatmulDescCreate(&d->op, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    THEN(lt.MatmulDescSetAttribute(d->op, CUBLASLT_MATMUL_DESC_TRANSA, &transpose, sizeof transpose));
    THEN(lt.MatrixLayoutCreate(&d->weights, p->type, p->k, p->n, p->weight_stride));
    THEN(lt.MatrixLayoutCreate(&d->a, p->type, p->k, p->m, p->a_stride));
    THEN(lt.MatrixLayoutCreate(&d->out, CUDA_R_32F, p->n, p->m, p->out_stride));
    return status;
}

static void forget(descriptors *d) {
    if (d->op) lt.MatmulDescDestroy(d->op);
    if (d->weights) lt.MatrixLayoutDestroy(d->weights);
    if (d->a) lt.MatrixLayoutDestroy(d->a);
    if (d->out) lt.MatrixLayoutDestroy(d->out);
}

// With no algorithm, cuBLASLt chooses one for this shape. It reads the scalars and descriptors
// before it returns, in a capture too. With a beta of zero, it does not read Out.
static cublasStatus_t multiply(product p, const cublasLtMatmulAlgo_t *algorithm, CUstream stream) {
    float alpha = 1, beta = 0;
    descriptors d;
    cublasStatus_t status = describe(&p, &d);
    THEN(lt.Matmul(lt.handle, d.op, &alpha, (void *)p.weights, d.weights, (void *)p.a, d.a, &beta, (void *)p.out, d.out,
                   (void *)p.out, d.out, algorithm, (void *)p.workspace, p.room, stream));
    forget(&d);
    return status;
}

// Makes an algorithm sum all of K in one sequence, and reads its id and its tile's.
static cublasStatus_t unsplit(cublasLtMatmulAlgo_t *algorithm, int32_t *id, uint32_t *tile) {
    int32_t splits = 1;
    uint32_t scheme = CUBLASLT_REDUCTION_SCHEME_NONE;
    size_t written;
    cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
    THEN(lt.MatmulAlgoConfigSetAttribute(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM, &splits, sizeof splits));
    THEN(lt.MatmulAlgoConfigSetAttribute(algorithm, CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME, &scheme, sizeof scheme));
    THEN(lt.MatmulAlgoConfigGetAttribute(algorithm, CUBLASLT_ALGO_CONFIG_ID, id, sizeof *id, &written));
    THEN(lt.MatmulAlgoConfigGetAttribute(algorithm, CUBLASLT_ALGO_CONFIG_TILE_ID, tile, sizeof *tile, &written));
    return status;
}

// Whether cuBLASLt expects that an algorithm can run a product.
static bool takes(product p, const cublasLtMatmulAlgo_t *algorithm) {
    cublasLtMatmulHeuristicResult_t needs;
    descriptors d;
    cublasStatus_t status = describe(&p, &d);
    THEN(lt.MatmulAlgoCheck(lt.handle, d.op, d.weights, d.a, d.out, d.out, algorithm, &needs));
    forget(&d);
    return status == CUBLAS_STATUS_SUCCESS && needs.workspaceSize <= p.room;
}

// Lists algorithms for a product, with the fastest by cuBLASLt's estimate first.
static cublasStatus_t offer(product p, cublasLtMatmulHeuristicResult_t *found, int most, int *count) {
    uint64_t room = p.room;
    uint32_t alignment = 16; // it would assume 256
    cublasLtMatmulPreference_t wishes = NULL;
    descriptors d;
    cublasStatus_t status = describe(&p, &d);
    THEN(lt.MatmulPreferenceCreate(&wishes));
#define WISH(name, value) THEN(lt.MatmulPreferenceSetAttribute(wishes, CUBLASLT_MATMUL_PREF_##name, &value, sizeof value))
    WISH(MAX_WORKSPACE_BYTES, room);
    WISH(MIN_ALIGNMENT_A_BYTES, alignment);
    WISH(MIN_ALIGNMENT_B_BYTES, alignment);
    WISH(MIN_ALIGNMENT_C_BYTES, alignment);
    WISH(MIN_ALIGNMENT_D_BYTES, alignment);
    THEN(lt.MatmulAlgoGetHeuristic(lt.handle, d.op, d.weights, d.a, d.out, d.out, wishes, most, found, count));
    if (wishes) lt.MatmulPreferenceDestroy(wishes);
    forget(&d);
    return status;
}
