// Package gguf presents a model in llama.cpp's format as the Hugging Face
// checkpoint that it was converted from: tensors under their old names, and a
// config, tokenizer, chat template and pooling made from the metadata.
//
// The small files are written anew from the disk whenever they are read, so a
// vocabulary is never kept in memory. They may be read concurrently.
package gguf

import (
	"fmt"
	"io"

	"github.com/sluice/sluice/internal/layout"
	"github.com/sluice/sluice/internal/parsecost"
)

// Magic is how a GGUF file begins.
const Magic = "GGUF"

// File is a single file or one shard. It must stay open while a Model is in use.
type File struct {
	Name string // Errors use this name.
	Size int64
	// Section reads length bytes from offset, or those that the file has.
	Section func(offset, length int64) io.Reader
}

// Tensor is one row-major tensor.
type Tensor struct {
	Name   string
	Type   string
	Shape  []int
	File   int   // This is the index of its shard.
	Offset int64 // It counts from the start of that file.
	Bytes  int64 // It is 0 if the type is newer than this package.
}

// Model is the contents of a set of shards.
type Model struct {
	Tensors []Tensor
	Files   layout.Tree
}

// Open reads the headers of all of a model's shards, given in order.
func Open(shards []File, parsed *parsecost.Counter) (*Model, error) {
	s := &source{shards: shards, byName: map[string]int{}, parsed: parsed}
	for i, f := range shards {
		if err := s.addShard(i); err != nil {
			return nil, fmt.Errorf("%s: %w", f.Name, err)
		}
	}
	m, err := s.model()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", shards[0].Name, err)
	}
	return m, nil
}

// source is a model as its files have it.
type source struct {
	*metadata // This is the first shard's. The others have only their number.
	shards    []File
	tensors   []Tensor
	byName    map[string]int
	parsed    *parsecost.Counter
}

func (s *source) addShard(i int) error {
	meta, tensors, err := parse(s.shards[i], s.parsed)
	if err != nil {
		return err
	}
	if i == 0 {
		s.metadata = meta
	}
	number := get[int64](meta, "split.no", 0)
	count := get[int64](meta, "split.count", 0)
	if count == 0 { // Merging shards leaves it so.
		number = 0
		count = 1
	}
	switch {
	case meta.err != nil:
		return meta.err
	case number != int64(i) || count != int64(len(s.shards)):
		return fmt.Errorf("it is shard %d of %d, and so its name must end in -%05[1]d-of-%05[2]d.gguf", number+1, count)
	case len(s.tensors)+len(tensors) > maxTensors:
		return errTooManyTensors
	}
	for _, t := range tensors {
		if _, twice := s.byName[t.Name]; twice {
			return fmt.Errorf("tensor %q appears twice", t.Name)
		}
		t.File = i
		s.byName[t.Name] = len(s.tensors)
		s.tensors = append(s.tensors, t)
	}
	return nil
}

func (s *source) tensor(name string) (Tensor, bool) {
	if i, ok := s.byName[name]; ok {
		return s.tensors[i], true
	}
	return Tensor{}, false
}

func (s *source) model() (*Model, error) {
	n := get(s.metadata, "split.tensors.count", int64(len(s.tensors)))
	if len(s.shards) > 1 && n != int64(len(s.tensors)) {
		return nil, fmt.Errorf("its shards should have %d tensors, and have %d; they may be of different models",
			n, len(s.tensors))
	}
	arch, err := s.architecture()
	if err != nil {
		return nil, err
	}
	m := new(Model)
	m.Tensors, err = arch.rename(s.tensors, s.parsed)
	if err != nil {
		return nil, err
	}
	vocabulary, err := readVocabulary(s.metadata, arch)
	if err != nil {
		return nil, err
	}
	files, err := s.embedder(arch)
	if err != nil {
		return nil, err
	}
	if vocabulary != nil {
		arch.Config["eos_token_id"] = vocabulary.stops
		if len(vocabulary.suppressed) > 0 {
			arch.Config["suppress_tokens"] = vocabulary.suppressed
		}
		files = append(files, vocabulary.documents()...)
	}
	m.Files, err = publish(append(files, jsonDocument(layout.Config, arch.Config)))
	return m, err
}
