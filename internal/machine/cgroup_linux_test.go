package machine

import (
	"math"
	"testing"
	"testing/fstest"
)

type files map[string]string

// kernel returns the union of the sets of files, on a machine that has
// 1,024,000 bytes available.
func kernel(sets ...files) kernelFiles {
	root := fstest.MapFS{
		"proc/meminfo": {Data: []byte("MemTotal: 4000 kB\nMemFree: 10 kB\nMemAvailable:    1000 kB\n")},
	}
	for _, set := range sets {
		for name, text := range set {
			root[name] = &fstest.MapFile{Data: []byte(text + "\n")}
		}
	}
	return kernelFiles{root}
}

var (
	version2 = files{
		"proc/self/cgroup":    "0::/pod/job",
		"proc/self/mountinfo": "1 0 8:1 / / rw - ext4 /dev/sda rw\n2 1 0:2 / /cg rw shared:9 - cgroup2 cgroup2 rw",
	}
	// Version 1 controllers beside a version 2 hierarchy that has none.
	hybrid = files{
		"proc/self/cgroup": "0::/\n5:cpuset:/other\n4:memory:/pod/job\n3:cpu,cpuacct:/pod/job",
		"proc/self/mountinfo": "2 1 0:2 / /cg/unified rw - cgroup2 cgroup2 rw\n" +
			"3 1 0:3 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n" +
			"4 1 0:4 / /cg/memory rw - cgroup cgroup rw,memory\n" +
			"5 1 0:5 / /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct",
	}
	// A container that sees only its own version 1 group, and part of another's.
	container = files{
		"proc/self/cgroup": "4:memory:/docker/a b:c",
		"proc/self/mountinfo": `3 1 0:4 /docker/a /other ro - cgroup cgroup rw,memory` + "\n" +
			`4 1 0:4 /docker/a\040b:c /my\040cg ro - cgroup cgroup rw,memory`,
		"other/memory.limit_in_bytes": "1", "other/memory.usage_in_bytes": "0",
	}
)

const unlimited = "9223372036854771712"

func TestSpareMemory(t *testing.T) {
	for _, test := range []struct {
		name          string
		layout, files files
		want          int64
	}{
		{"no control groups", nil, nil, 1024000},
		{"no limits on the process", nil, files{
			"proc/self/limits": "Max address space  unlimited  unlimited  bytes",
		}, 1024000},
		{"ulimit -v", nil, files{
			"proc/self/limits": "Max data size  unlimited  unlimited  bytes\n" +
				"Max address space  201330000  unlimited  bytes",
			"proc/self/status": "VmSize: 2 kB\nVmData: 1 kB",
		}, 201330000 - 2048 - unmappedMargin},
		{"ulimit -d", nil, files{
			"proc/self/limits": "Max data size  201330000  201330000  bytes",
			"proc/self/status": "VmSize: 2 kB\nVmData: 1 kB",
		}, 201330000 - 1024 - unmappedMargin},
		{"strict overcommit", nil, files{
			"proc/sys/vm/overcommit_memory": "2",
			"proc/meminfo":                  "MemAvailable: 1000 kB\nCommitLimit: 196620 kB\nCommitted_AS: 2 kB",
		}, 10 << 10},
		{"v2 unlimited", version2, files{"cg/pod/job/memory.max": "max", "cg/pod/job/memory.current": "5"}, 1024000},
		{"v2 limit above the machine's", version2, files{
			"cg/pod/job/memory.max":     "9000000",
			"cg/pod/job/memory.current": "5",
		}, 1024000},
		{"v2 page cache is free and tmpfs is not", version2, files{
			"cg/pod/job/memory.max": "1000", "cg/pod/job/memory.current": "900",
			"cg/pod/job/memory.stat": "anon 100\nfile 800\nshmem 300\ninactive_file 400\nactive_file 100",
		}, 600},
		{"v2 outer group filled by a neighbour", version2, files{
			"cg/pod/job/memory.max": "1000", "cg/pod/job/memory.current": "100",
			"cg/pod/memory.max": "5000", "cg/pod/memory.current": "4700",
		}, 300},
		{"v2 memory.high", version2, files{
			"cg/pod/job/memory.max": "1000", "cg/pod/job/memory.high": "500", "cg/pod/job/memory.current": "100",
		}, 400},
		{"v2 over its limit", version2, files{"cg/pod/job/memory.high": "500", "cg/pod/job/memory.current": "600"}, 0},
		{"v2 in a namespace", version2, files{
			"proc/self/cgroup":  "0::/",
			"cg/memory.max":     "1000",
			"cg/memory.current": "1",
		}, 999},
		{"v1 unlimited", hybrid, files{
			"cg/memory/pod/job/memory.limit_in_bytes": unlimited, "cg/memory/pod/job/memory.usage_in_bytes": "0",
			"cg/memory/pod/job/memory.stat": "total_active_file 8192",
		}, 1024000},
		{"v1 outer limit", hybrid, files{
			"cg/memory/pod/job/memory.limit_in_bytes": unlimited, "cg/memory/pod/job/memory.usage_in_bytes": "100",
			"cg/memory/pod/memory.limit_in_bytes": "1000", "cg/memory/pod/memory.usage_in_bytes": "900",
			"cg/memory/pod/memory.stat": "inactive_file 1\ntotal_inactive_file 200\ntotal_active_file 50",
		}, 350},
		{"v1 container", container, files{
			"my cg/memory.limit_in_bytes": "1000",
			"my cg/memory.usage_in_bytes": "100",
		}, 900},
		{"v1 limit out of the container's sight", container, files{
			"my cg/memory.limit_in_bytes": unlimited, "my cg/memory.usage_in_bytes": "100",
			"my cg/memory.stat": "hierarchical_memory_limit 700",
		}, 600},
	} {
		if got, err := kernel(test.layout, test.files).spareMemory(); got != test.want || err != nil {
			t.Errorf("%s: got %d, %v, want %d", test.name, got, err, test.want)
		}
	}
	if _, err := (kernelFiles{fstest.MapFS{}}).spareMemory(); err == nil {
		t.Error("no error without /proc")
	}
}

func TestCPULimit(t *testing.T) {
	for _, test := range []struct {
		name          string
		layout, files files
		want          int
	}{
		{"no control groups", nil, nil, math.MaxInt},
		{"v2 unlimited", version2, files{"cg/pod/job/cpu.max": "max 100000"}, math.MaxInt},
		{"v2 one CPU", version2, files{"cg/pod/job/cpu.max": "100000 100000"}, 1},
		{"v2 a tenth", version2, files{"cg/pod/job/cpu.max": "10000 100000"}, 1},
		{"v2 outer limit", version2, files{"cg/pod/job/cpu.max": "800000 100000", "cg/pod/cpu.max": "125000 50000"}, 3},
		{"v1 unlimited", hybrid, files{
			"cg/cpu/pod/job/cpu.cfs_quota_us":  "-1",
			"cg/cpu/pod/job/cpu.cfs_period_us": "100000",
		}, math.MaxInt},
		{"v1 outer limit", hybrid, files{
			"cg/cpu/pod/cpu.cfs_quota_us":  "400000",
			"cg/cpu/pod/cpu.cfs_period_us": "100000",
		}, 4},
	} {
		if got := kernel(test.layout, test.files).cpuLimit(); got != test.want {
			t.Errorf("%s: got %d, want %d", test.name, got, test.want)
		}
	}
}

func FuzzKernelFiles(f *testing.F) {
	for _, layout := range []files{version2, hybrid, container} {
		f.Add(layout["proc/self/cgroup"], layout["proc/self/mountinfo"], "100 7", "active_file 5")
	}
	f.Fuzz(func(t *testing.T, cgroup, mountinfo, number, stat string) {
		k := kernel(files{
			"proc/self/cgroup": cgroup, "proc/self/mountinfo": mountinfo,
			"cg/cpu.max": number, "cg/memory.max": number, "cg/memory.current": "10", "cg/memory.stat": stat,
		})
		if spare, err := k.spareMemory(); err != nil || spare < 0 || spare > 1024000 {
			t.Errorf("spareMemory = %d, %v", spare, err)
		}
		if cpus := k.cpuLimit(); cpus < 1 {
			t.Errorf("cpuLimit = %d", cpus)
		}
	})
}
