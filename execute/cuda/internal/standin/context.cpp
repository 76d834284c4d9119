// The driver, the card, its context, and kernels.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

#include "../kernel/host/host.h"
#include "standin.h"

std::mutex everything;
CUresult fault = CUDA_SUCCESS;

namespace {

bool initialised;
CUcontext primary;
thread_local CUcontext current;

struct Module {
    std::string ptx;
};

struct Function {
    std::string name;
    size_t parameter; // bytes
    unsigned threads = 1024, shared = 48 << 10;
};

// The least that any card of compute capability 8 or more has.
constexpr int MOST_SHARED = 99 << 10;
constexpr int HOPPER_SHARED = 227 << 10;

// The number after the first mark in text, or 0.
unsigned long number_after(const std::string &text, const char *mark) {
    size_t at = text.find(mark);
    return at == text.npos ? 0 : std::strtoul(text.c_str() + at + std::strlen(mark), nullptr, 10);
}

} // namespace

int &count(Counter which) {
    static int counts[END_COUNTER - FIRST_COUNTER];
    return counts[which - FIRST_COUNTER];
}

bool faulty(const char *name) {
    const char *chosen = std::getenv("STANDIN_FAULT");
    return chosen && !std::strcmp(chosen, name);
}

void misuse(const char *function, const char *rule) {
    std::fprintf(stderr, "CUDA was misused in %s: %s\n", function, rule);
    std::abort(); // Go then prints who called
}

bool has_context() { return current; }

CUresult cuInit(unsigned flags) {
    REQUIRE(flags == 0, "the flags must be 0");
    if (faulty("no-gpu")) return CUDA_ERROR_NO_DEVICE;
    if (faulty("mismatch")) return CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
    initialised = true;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "the stand-in's error";
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    *version = faulty("old-driver") ? 11080 : faulty("driver-12") ? 12020 : 13000;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    REQUIRE(initialised && ordinal == 0, "there is no such device");
    *device = 0;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice) {
    std::snprintf(name, size, "Stand-in");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
    ENTER;
    switch (int which = attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = faulty("old-card") ? 7 : faulty("hopper") ? 9 : 8; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = faulty("old-card") ? 5 : faulty("hopper") ? 0 : 6; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 2; break;
    default:
        REQUIRE(which >= FIRST_COUNTER && which < END_COUNTER, "the stand-in lacks that attribute");
        *value = count(Counter(which));
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) {
    ENTER;
    REQUIRE(initialised, "cuInit has not succeeded");
    if (faulty("reserved")) return CUDA_ERROR_DEVICE_UNAVAILABLE;
    *context = primary = reinterpret_cast<CUcontext>(&primary); // this does not make it current
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    REQUIRE(!context || context == primary, "no such context");
    current = context;
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned options, CUjit_option *names, void **values) {
    ENTER_UNCAPTURED;
    if (faulty("old-compiler")) return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    if (faulty("bad-ptx")) {
        REQUIRE(options == 2 && names[0] == CU_JIT_ERROR_LOG_BUFFER && names[1] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, "there is no log");
        std::snprintf(static_cast<char *>(values[0]), reinterpret_cast<size_t>(values[1]), "ptxas fatal");
        return CUDA_ERROR_INVALID_PTX;
    }
    Module *m = make(Module{static_cast<const char *>(image)});
    bool for_hopper = m->ptx.find(".target sm_90a") != m->ptx.npos;
    REQUIRE(for_hopper ? faulty("hopper") : number_after(m->ptx, ".target sm_") == 80, "the PTX is not for this card");
    *module = reinterpret_cast<CUmodule>(m);
    return CUDA_SUCCESS;
}

// What a launch may do is read from the PTX, as the driver reads it.
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    ENTER_CONTEXT;
    const std::string &ptx = get<Module>(module).ptx;
    size_t at = ptx.find(std::string(".entry ") + name + "(");
    if (at == ptx.npos) return CUDA_ERROR_NOT_FOUND;
    std::string head = ptx.substr(at, ptx.find('{', at) - at);
    Function *f = make(Function{name, number_after(head, "_param_0[")});
    REQUIRE(f->parameter == sluice_args_size() && head.find("_param_1") == head.npos, "the PTX and the host's build differ in a kernel's parameters");
    if (unsigned most = number_after(head, ".maxntid ")) f->threads = most;
    *function = reinterpret_cast<CUfunction>(f);
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    ENTER_CONTEXT;
    int most = faulty("hopper") ? HOPPER_SHARED : MOST_SHARED;
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= most,
            "no such attribute, or too much shared memory");
    get<Function>(function).shared = value;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned block, unsigned block_y, unsigned block_z,
                        unsigned shared, CUstream stream, void **parameters, void **extra) {
    ENTER_CONTEXT;
    const Function &f = get<Function>(function);
    REQUIRE(x >= 1 && x <= INT32_MAX && y >= 1 && y <= 65535 && z == 1, "the grid is out of range");
    REQUIRE(block >= 1 && block <= f.threads && block_y == 1 && block_z == 1, "the block is out of range");
    REQUIRE(shared <= f.shared, "more shared memory than the function is allowed");
    REQUIRE(parameters && !extra, "the stand-in takes only kernelParams");
    if (faulty("no-capture") && is_capturing() && f.name == "rope") return enqueue(stream, {});
    count(WIDEN_LAUNCHES) += f.name == "widen";

    std::vector<uint64_t> args(f.parameter / 8);
    std::memcpy(args.data(), parameters[0], 8 * args.size());
    Task task;
    // The padding after a small number may hold the upper half of an old address.
    for (uint64_t word : args)
        if (is_device_address(word) && uint32_t(word) > 255) task.uses.push_back(device_block(word, 0));
    task.run = [=, name = f.name.c_str(), illegal = faulty("illegal-address")] {
        if (illegal) fault = CUDA_ERROR_ILLEGAL_ADDRESS;
        else if (const char *complaint = sluice_launch(name, x, y, block, shared, args.data())) misuse(name, complaint);
    };
    return launch(stream, std::move(task));
}
