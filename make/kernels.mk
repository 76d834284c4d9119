# The CUDA kernels (docs/cuda-kernels.md). Nothing here needs a GPU.

KERNELS := execute/cuda/internal/kernel
# COMPILE_PTX takes a source's name, its architecture and a folder for the result.
# Any CUDA 12 driver takes version 8.0 of PTX, and ptxas refuses whatever is newer than that line says.
# All that is newer is one hint to the optimiser.
COMPILE_PTX = $(NVCC) -std=c++17 -Werror all-warnings -ptx -arch=compute_$(2) -fmad=false $(KERNELS)/src/$(1).cu \
	-o $(3)/$(1).ptx && sed -i -e 's/^\.version .*/.version 8.0/' -e '/\.pragma "used_bytes_mask/d' $(3)/$(1).ptx
# ASSEMBLE takes a source's name and an architecture. A spill is a warning, and so an error. That ptxas must wait
# after each wgmma is only a remark, so its output must be empty too.
ASSEMBLE = said=$$($(dir $(NVCC))ptxas --warn-on-spills --warning-as-error -arch=sm_$(2) $(KERNELS)/$(1).ptx \
	-o /dev/null 2>&1) && test -z "$$said" || { echo "$(1).ptx for sm_$(2): $$said" >&2; exit 1; }

.PHONY: ptx check-ptx

ptx: $(NVCC)
	$(call COMPILE_PTX,kernels,80,$(KERNELS))
	$(call COMPILE_PTX,hopper,90a,$(KERNELS))

check-ptx: $(NVCC)
	mkdir -p bin/ptx
	$(call COMPILE_PTX,kernels,80,bin/ptx)
	$(call COMPILE_PTX,hopper,90a,bin/ptx)
	@cmp -s bin/ptx/kernels.ptx $(KERNELS)/kernels.ptx && cmp -s bin/ptx/hopper.ptx $(KERNELS)/hopper.ptx || \
		{ echo "The PTX is out of date: run 'make ptx' and commit the result." >&2; exit 1; }
	$(call ASSEMBLE,kernels,80)
	$(call ASSEMBLE,kernels,90)
	$(call ASSEMBLE,hopper,90a)
