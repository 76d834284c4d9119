// Package folder is the shared folder of a job on many machines. It is beside the
// output, or in one that is a folder, and lasts until the shards are merged:
//
//	OUTPUT.shards.sluice/
//	    job-HASH.json              a Spec, for each command line that was submitted
//	    shards/3-of-8.parquet      a finished shard
//	    attempts/3-of-8/TIME/      an attempt at it, with its unfinished work; see Take
//	    attempts/merge/TIME/
//
// A Spec's format is also that of this layout. Any number of processes, on any
// machines, may use a folder at once. Nothing here waits for a lock.
package folder

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sinks"
)

const (
	specVersion = 2

	shardsName   = "shards"
	attemptsName = "attempts"
	specPattern  = "job-*.json"
)

// ErrFormat is wrapped by the error for a Spec that cannot be understood.
var ErrFormat = errors.New("not a job that this version of sluice-temporal can read")

// A Folder is the absolute path of a job's folder.
type Folder string

// For returns the folder of the job that writes an output, whose path is absolute.
func For(output string) Folder { return Folder(sinks.WorkPath(output, ".shards")) }

// Of returns the folder that holds a Spec.
func Of(spec string) Folder { return Folder(filepath.Dir(spec)) }

func (f Folder) join(names ...string) string {
	return filepath.Join(append([]string{string(f)}, names...)...)
}

// A Spec is a job as it was submitted.
type Spec struct {
	Format int `json:"format"`
	// Dir is where Args, a command line of sluice, is run.
	Dir    string   `json:"dir"`
	Args   []string `json:"args"`
	Shards int      `json:"shards"`
	// Started is the time that every shard shows, unless Args has one.
	Started time.Time `json:"started,omitzero"`
	// Legacy is every shard's [sluice.Job.Legacy]. A Spec of format 1 has it.
	Legacy bool `json:"legacy,omitempty"`
}

// Path is where Save puts a Spec. It does not depend on Started or Legacy.
func (f Folder) Path(s Spec) string {
	// Strings and numbers always marshal.
	text, _ := json.Marshal(Spec{Dir: s.Dir, Args: s.Args, Shards: s.Shards})
	hash := sha256.Sum256(text)
	return f.join(fmt.Sprintf("job-%x.json", hash[:8]))
}

// Save makes the folder, and gives it a Spec unless it has that one already.
func (f Folder) Save(s Spec) error {
	for _, name := range []string{shardsName, attemptsName} {
		if err := os.MkdirAll(f.join(name), 0o777); err != nil {
			return err
		}
	}
	path := f.Path(s)
	if _, err := Read(path); err == nil {
		return nil
	}
	s.Format = specVersion
	text, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	file, err := os.Create(path + ".partial")
	if err != nil {
		return err
	}
	_, err = file.Write(append(text, '\n'))
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// Read reads the Spec at a path.
func Read(path string) (s Spec, _ error) {
	text, err := os.ReadFile(path)
	if err == nil && (json.Unmarshal(text, &s) != nil || s.Format < 1 || s.Format > specVersion || s.Shards < 1) {
		err = fmt.Errorf("%s is %w", path, ErrFormat)
	}
	s.Legacy = s.Legacy || s.Format == 1
	return s, err
}

// Latest returns the folder's Spec with the latest time, or the zero value if it has none.
func (f Folder) Latest() (latest Spec) {
	names, _ := fs.Glob(os.DirFS(string(f)), specPattern) // The pattern is valid.
	for _, name := range names {
		if s, err := Read(f.join(name)); err == nil && s.Started.After(latest.Started) {
			latest = s
		}
	}
	return latest
}

// Shard returns the path of a shard's output, in a format that merges into the job's.
func (f Folder) Shard(s sluice.Shard, output string) string {
	if sinks.IsJSONL(output) && !sinks.IsFolder(output) {
		return f.join(shardsName, slot(s)+".jsonl")
	}
	return f.join(shardsName, slot(s)+".parquet")
}

// slot names a shard, or for the zero value the merge.
func slot(s sluice.Shard) string {
	if s == (sluice.Shard{}) {
		return "merge"
	}
	return fmt.Sprintf("%d-of-%d", s.Index, s.Count)
}

// Merging reports whether a merge has begun, and so may have written to the output.
func (f Folder) Merging() bool {
	_, err := os.Stat(f.join(attemptsName, slot(sluice.Shard{})))
	return err == nil
}

// Remove removes the folder that holds a Spec, if that is still there. The Spec
// goes after the large things, so a removal that was cut short can be repeated.
func Remove(spec string) error {
	f := Of(spec)
	if !strings.HasSuffix(string(f), string(For(""))) {
		return fmt.Errorf("%s is not a job's folder", f)
	}
	if _, err := Read(spec); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return cmp.Or(os.RemoveAll(f.join(attemptsName)), os.RemoveAll(f.join(shardsName)), os.RemoveAll(string(f)))
}
