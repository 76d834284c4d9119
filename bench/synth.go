package bench

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/shirou/gopsutil/v4/disk"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/machine"
	"github.com/sluice/sluice/internal/size"
)

const (
	shardBytes = 4e9
	// cacheBytes is the most of a shard that is written before it is dropped from the page cache.
	cacheBytes = 128 * size.MiB
)

// Synth writes a made-up checkpoint of one of [Shapes] to dir, which must be
// new or empty. It has config.json and safetensors, with the same normal
// weights every time, and no tokenizer. If not nil, progress is told of the
// bytes of weights written so far, by one goroutine at a time.
func Synth(ctx context.Context, shape, dir string, progress func(done, total int64)) error {
	i := slices.Index(Shapes(), shape)
	if i < 0 {
		return fmt.Errorf("unknown shape %q: the shapes are %s", shape, strings.Join(Shapes(), ", "))
	}
	return synth(ctx, shapes[i], dir, shardBytes, progress)
}

// A synthesis is a checkpoint that is being written.
type synthesis struct {
	dir string

	mu          sync.Mutex // Shards are written side by side.
	created     []string
	done, total int64
	progress    func(done, total int64)
}

func synth(ctx context.Context, m shape, dir string, shardBytes int64, progress func(done, total int64)) (err error) {
	s := &synthesis{dir: dir, progress: progress}
	var shards [][]tensor
	var filled int64
	for _, t := range m.tensors() {
		if len(shards) == 0 || filled+t.bytes() > shardBytes {
			shards = append(shards, nil)
			filled = 0
		}
		shards[len(shards)-1] = append(shards[len(shards)-1], t)
		filled = filled + t.bytes()
		s.total = s.total + t.bytes()
	}
	if err := s.prepare(); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			for _, path := range s.created {
				err = errors.Join(err, os.Remove(path))
			}
		}
	}()
	files := map[string]string{}
	writers, ctx := errgroup.WithContext(ctx)
	writers.SetLimit(runtime.GOMAXPROCS(0))
	var earlier []tensor
	for i, shard := range shards {
		name := "model.safetensors"
		if len(shards) > 1 {
			name = fmt.Sprintf("model-%05d-of-%05d.safetensors", i+1, len(shards))
		}
		weights := newGenerator(earlier...)
		writers.Go(func() error {
			return s.create(name, func(f *os.File) error { return s.writeShard(ctx, f, shard, weights) })
		})
		earlier = append(earlier, shard...)
		for _, t := range shard {
			files[t.name] = name
		}
	}
	if err := writers.Wait(); err != nil {
		return err
	}
	if len(shards) > 1 {
		index := map[string]any{"metadata": map[string]int64{"total_size": s.total}, "weight_map": files}
		if err := s.create("model.safetensors.index.json", writeJSON(index)); err != nil {
			return err
		}
	}
	// This file comes last, because nothing takes a folder without it for a model.
	return s.create("config.json", writeJSON(m.config()))
}

func (s *synthesis) prepare() error {
	if err := os.MkdirAll(s.dir, 0o777); err != nil {
		return err
	}
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		return err
	}
	if len(entries) > 0 {
		return fmt.Errorf("%s already holds %s: name a new or empty folder", s.dir, entries[0].Name())
	}
	// Some file systems do not say, or report a size of zero.
	if u, err := disk.Usage(s.dir); err == nil && u.Total > 0 && u.Free < uint64(s.total) {
		return fmt.Errorf("the checkpoint takes %s, and %s has %s free",
			size.Format(s.total), s.dir, size.Format(int64(u.Free)))
	}
	return nil
}

// create makes a new file, which is on disk when it returns.
func (s *synthesis) create(name string, write func(*os.File) error) error {
	f, err := os.OpenFile(filepath.Join(s.dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.created = append(s.created, f.Name())
	s.mu.Unlock()
	if err := write(f); err != nil {
		return errors.Join(err, f.Close())
	}
	return errors.Join(f.Sync(), f.Close(), dropCache(f))
}

func dropCache(f *os.File) error {
	if err := machine.DropCache(f.Name()); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

func writeJSON(value any) func(*os.File) error {
	return func(f *os.File) error {
		e := json.NewEncoder(f)
		e.SetIndent("", "  ")
		return e.Encode(value)
	}
}

func (s *synthesis) writeShard(ctx context.Context, f *os.File, tensors []tensor, weights *generator) error {
	if err := writeHeader(f, tensors); err != nil {
		return err
	}
	buffer := make([]byte, size.MiB)
	var written int64
	for _, t := range tensors {
		for left := t.bytes(); left > 0; {
			if err := ctx.Err(); err != nil {
				return err
			}
			n := min(left, int64(len(buffer)))
			weights.fill(buffer[:n], t)
			_, err := f.Write(buffer[:n])
			left = left - n
			written += n
			if err == nil && written%cacheBytes < n {
				err = dropCache(f)
			}
			if err != nil {
				return err
			}
			s.advance(n)
		}
	}
	return nil
}

func (s *synthesis) advance(bytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.done += bytes
	if s.progress != nil {
		s.progress(s.done, s.total)
	}
}

func writeHeader(f *os.File, tensors []tensor) error {
	entries := map[string]any{"__metadata__": map[string]string{"format": "pt"}}
	var at int64
	for _, t := range tensors {
		entries[t.name] = map[string]any{
			"dtype": t.safetensorsType(), "shape": t.shape, "data_offsets": []int64{at, at + t.bytes()},
		}
		at += t.bytes()
	}
	header, err := json.Marshal(entries)
	if err != nil {
		return err
	}
	header = append(header, strings.Repeat(" ", -len(header)&7)...) // The spaces align the data.
	_, err = f.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...))
	return err
}
