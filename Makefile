# `build` and `demo` need only Go. `test` also needs Python 3.11 or later and, for the race
# detector, a C compiler. Every other tool is installed on first use: into .tools/, by pip or
# micromamba, except that `test-arm64` gets qemu-user from apt.

PYTHON ?= python3
export CGO_ENABLED := 0
# One set of flags everywhere lets builds, tests and linters share what is compiled.
export GOFLAGS += -trimpath
CONDA := micromamba create --quiet --yes --override-channels -c conda-forge

GOLANGCI_VERSION := 2.12.2
GOLANGCI := .tools/golangci-lint-$(GOLANGCI_VERSION)/bin/golangci-lint
# A shared cache gives findings with another checkout's paths, where exclusions and nolint comments are not found.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.tools/golangci-cache
# The assembly generator is a module of its own, so ./... does not reach it.
GENERATOR := execute/cpu/internal/kernel/gen
# Temporal's SDK is slow to compile, so only test-cluster and golangci-lint get the packages that import it.
PACKAGES = $$(go list ./... | grep -v /temporal/)
# The race detector is slow, so it gets the packages whose code or tests start goroutines. A test that
# only puts other numbers through the same goroutines shortens or skips itself under -short.
CONCURRENT := ./pipeline ./loader ./loader/internal/hub ./prefetch ./execute ./execute/cpu ./stages ./sinks \
	$(addprefix ./internal/,e2e device trace prompt table/... tokenizer)
# prompt_cases.py comes last because it reads what tokenizer_cases.py writes.
FIXTURES := $(filter-out %/prompt_cases.py,$(wildcard scripts/fixtures/*.py)) scripts/fixtures/prompt_cases.py

.PHONY: build demo test test-go test-readers test-arm64 qemu lint lint-go lint-python cross generate fixtures

build:
	go build -o bin/sluice ./cmd/sluice

demo: build
	bin/sluice generate -m HuggingFaceTB/SmolLM2-135M-Instruct -i examples/reviews.csv -o out.parquet \
		--prompt 'Summarise in one line: {{text}}' --max-tokens 32 --memory 160MiB --overwrite
	@echo 'The result is in out.parquet: the reviews, with their summaries in the column "output".'

test: test-go test-readers test-python test-examples

test-go:
	go test -vet=off -timeout 20m $(PACKAGES)
	CGO_ENABLED=1 go test -vet=off -timeout 20m -race -short $(CONCURRENT)

test-readers: build .tools/test/installed
	.tools/test/bin/python scripts/check_tables.py bin/sluice tokenize -m testdata/models/gqa --raw
	.tools/test/bin/python -B scripts/check_vectors.py bin/sluice embed -m testdata/models/gqa
	.tools/test/bin/python scripts/check_batch.py bin/sluice testdata/models/gqa
	.tools/test/bin/python scripts/check_schema.py bin/sluice testdata/models/gqa

# On an arm64 machine, `make test` runs these and more, without an emulator.
test-arm64: qemu
	GOOS=linux GOARCH=arm64 go vet ./execute/cpu/internal/kernel
	GOOS=linux GOARCH=arm64 go test -vet=off -exec qemu-aarch64 ./execute/cpu/internal/kernel
	GOOS=linux GOARCH=arm64 go test -vet=off -exec qemu-aarch64 -short -run Transformers ./execute

qemu:
	@command -v qemu-aarch64 >/dev/null || { \
		sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
		$$sudo apt-get update -qq && $$sudo apt-get install -qq -y --no-install-recommends qemu-user; \
	} || { echo 'test-arm64 needs qemu-aarch64: install QEMU user-mode emulation' >&2; exit 1; }

lint: lint-python lint-go lint-examples lint-cuda cross

lint-go: $(GOLANGCI)
	@gofmt -l $(wildcard *.go */) | awk '{ print $$0 ": run gofmt -w" } END { exit NR > 0 }'
	go vet $(PACKAGES)
	$(GOLANGCI) run --build-tags examples
	cd $(GENERATOR) && go vet ./... && '$(CURDIR)/$(GOLANGCI)' run

lint-python: .tools/lint/installed
	.tools/lint/bin/ruff check
	.tools/lint/bin/ruff format --check
	.tools/lint/bin/mypy --strict scripts bench/peers python/src python/tests python/hatch_build.py

# With test-arm64, this compiles every file that has a build constraint. macOS is so like Linux that
# only the packages with a file for it are built. The results are thrown away, so none is optimised.
cross:
	export GOOS=windows GOARCH=amd64 GOAMD64=v3; go build -gcflags='all=-N -l -dwarf=false' $(PACKAGES)
	GOOS=darwin GOARCH=arm64 go build -gcflags='all=-N -l -dwarf=false' $$(dirname $$(find . -name '*_darwin.go' -not -path './.*'))

generate:
	cd $(GENERATOR) && go run . -out ../kernel_amd64.s -stubs ../stubs_amd64.go -pkg kernel
	cd $(GENERATOR) && go run ./neon ..

fixtures: .tools/fixtures/installed
	@set -ex; for script in $(FIXTURES); do .tools/fixtures/bin/python $$script; done

.PHONY: bench bench-peers

# Measures the peers if `make bench-peers` has installed them. BENCH holds further flags.
bench: build .tools/135m/config.json
	bin/sluice bench -m .tools/135m -o bench-results --overwrite --workload extract,write --rows 16 \
		--python $(firstword $(wildcard .tools/peers/bin/python) $(PYTHON)) $(BENCH)

bench-peers: .tools/peers/installed

.tools/135m/config.json: | build
	bin/sluice bench synth --shape 135m -o $(@D)

$(GOLANGCI):
	$(CONDA) --no-deps -p '$(CURDIR)/$(dir $(@D))' golangci-lint=$(GOLANGCI_VERSION)

# One virtual environment for each list of requirements, so that the tests never wait for PyTorch.
.tools/%/installed: scripts/requirements-%.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	touch $@

.tools/fixtures/installed: scripts/requirements-test.txt

# The order matters, since release.mk uses the variables of cuda.mk.
include $(sort $(wildcard make/*.mk))
