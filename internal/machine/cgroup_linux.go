package machine

import (
	"math"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// memoryFiles names a control group's memory figures in one version of the
// interface. All of them include the group's descendants.
type memoryFiles struct {
	limits []string
	usage  string
	// These are keys of memory.stat. The file lists, unlike "cache" and "file", leave out
	// tmpfs and shared memory, which cannot be evicted.
	cache []string
}

var memoryVersions = []memoryFiles{
	{
		limits: []string{"memory.limit_in_bytes"},
		usage:  "memory.usage_in_bytes",
		cache:  []string{"total_active_file", "total_inactive_file"},
	},
	{
		// Past memory.high a process is not killed, but is slowed to a crawl.
		limits: []string{"memory.max", "memory.high"},
		usage:  "memory.current",
		cache:  []string{"active_file", "inactive_file"},
	},
}

// cgroupSpare returns the least memory that any group around the process has
// left. Each is asked, because an outer group also pays for its other members.
func (k kernelFiles) cgroupSpare() int64 {
	spare := int64(math.MaxInt64)
	for _, dir := range k.cgroupDirs("memory") {
		stat := path.Join(dir, "memory.stat")
		for _, files := range memoryVersions {
			used, ok := k.number(path.Join(dir, files.usage), 0)
			if !ok {
				continue
			}
			for _, key := range files.cache {
				cached, _ := k.field(stat, key)
				used = max(used-cached, 0)
			}
			for _, name := range files.limits {
				if limit, ok := k.number(path.Join(dir, name), 0); ok {
					spare = min(spare, limit-used)
				}
			}
			// Version 1 also tells the limit of groups that a container cannot see.
			if limit, ok := k.field(stat, "hierarchical_memory_limit"); ok {
				spare = min(spare, limit-used)
			}
		}
	}
	return max(spare, 0)
}

// cpuLimit returns the lowest CPU quota of any group around the process,
// rounded up to whole CPUs.
func (k kernelFiles) cpuLimit() int {
	limit := math.MaxInt
	for _, dir := range k.cgroupDirs("cpu") {
		quota, ok := k.number(path.Join(dir, "cpu.max"), 0)
		period, _ := k.number(path.Join(dir, "cpu.max"), 1)
		if !ok {
			quota, _ = k.number(path.Join(dir, "cpu.cfs_quota_us"), 0)
			period, _ = k.number(path.Join(dir, "cpu.cfs_period_us"), 0)
		}
		if quota > 0 && period > 0 {
			limit = min(limit, int((quota-1)/period+1))
		}
	}
	return limit
}

// mountEscapes undoes the escaping of paths in mountinfo.
var mountEscapes = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// cgroupDirs returns the folders of the process's group for a controller and
// of all its visible ancestors, as names in k.root.
func (k kernelFiles) cgroupDirs(controller string) []string {
	group, fsType := k.cgroup(controller)
	var dirs []string
	for line := range strings.Lines(k.text("proc/self/mountinfo")) {
		// ID PARENT DEVICE ROOT MOUNTPOINT ... - TYPE SOURCE OPTIONS
		before, after, _ := strings.Cut(line, " - ")
		mount, kind := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(kind) < 2 || kind[0] != fsType {
			continue
		}
		if fsType == "cgroup" && !listed(kind[len(kind)-1], controller) {
			continue
		}
		// A container often mounts only its own part of the hierarchy.
		rel, err := filepath.Rel(mountEscapes.Replace(mount[3]), group)
		if err != nil || !filepath.IsLocal(rel) {
			continue
		}
		top := path.Join(".", mountEscapes.Replace(mount[4]))
		for ; rel != "."; rel = path.Dir(rel) {
			dirs = append(dirs, path.Join(top, rel))
		}
		dirs = append(dirs, top)
	}
	return dirs
}

// cgroup returns the process's group for a controller, and the type of file
// system that shows it. Where both versions are mounted, version 2 has only
// the controllers that version 1 does not.
func (k kernelFiles) cgroup(controller string) (group, fsType string) {
	for line := range strings.Lines(k.text("proc/self/cgroup")) {
		// ID:CONTROLLERS:GROUP
		parts := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		switch {
		case len(parts) < 3:
		case listed(parts[1], controller):
			return parts[2], "cgroup"
		case parts[0] == "0":
			group, fsType = parts[2], "cgroup2"
		}
	}
	return group, fsType
}

func listed(commaSeparated, name string) bool {
	return slices.Contains(strings.Split(commaSeparated, ","), name)
}
