# The CUDA build is not cross-compiled, so only x86-64 Linux makes it.
DIST_CUDA := $(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),linux/amd64/cuda)
DIST ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64 $(DIST_CUDA)
WITH_CUDA = $(filter linux/amd64/cuda,$(DIST))

.PHONY: dist test-release

# An archive and a Python wheel for each of DIST, which hold the same binary, and their checksums.
# The CUDA build's wheel is the one for glibc, which leaves musl to the static binary's.
dist: .tools/dist/installed | $(if $(WITH_CUDA),$(CUDA_HOME)/targets $(GLIBC))
	$(if $(WITH_CUDA),$(if $(GLIBC),,$(error unset CUDA_HOME: the CUDA build that is shipped needs its own glibc)))
	rm -rf dist
	@set -e; for platform in $(DIST); do \
		name=sluice-$$(echo $$platform | tr / -); echo "dist/$$name"; \
		export GOOS=$$(echo $$platform | cut -d/ -f1) GOARCH=$$(echo $$platform | cut -d/ -f2); \
		case $$platform in \
			*/cuda) $(CGO_CUDA) go build -tags cuda -ldflags=-s -o dist/$$name/ ./cmd/sluice;; \
			*) go build -ldflags=-s -o dist/$$name/ ./cmd/sluice;; \
		esac; \
		case $$platform in \
			linux/amd64/cuda) libc=manylinux;; \
			linux/amd64) libc=$(if $(WITH_CUDA),musllinux);; \
			*) libc=;; \
		esac; \
		(cd python && SLUICE_WHEEL_BINARY=../dist/$$name/sluice$$(go env GOEXE) SLUICE_WHEEL_LIBC=$$libc \
			../.tools/dist/bin/hatchling build --target wheel --directory ../dist); \
		cp -R LICENSE README.md CHANGELOG.md docs dist/$$name; \
		case $$platform in \
			windows/*) (cd dist && $(PYTHON) -m zipfile -c $$name.zip $$name);; \
			*) tar -C dist -czf dist/$$name.tar.gz $$name;; \
		esac; \
		rm -r dist/$$name; \
	done
	cd dist && shasum -a 256 sluice-* > SHA256SUMS

test-release: $(if $(DIST_CUDA),$(STANDIN)/plain/libcuda.so.1)
	$(MAKE) dist DIST="$$(go env GOOS)/$$(go env GOARCH) $(DIST_CUDA)"
	GLIBC='$(GLIBC)' STANDIN='$(CURDIR)/$(STANDIN)/plain/libcuda.so.1' scripts/check-release
