package gguf

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/parsecost"
)

// An architecture says what the converter made of one model. It comes from architectures.star.
type architecture struct {
	name   string
	Config object            // This is config.json.
	Outer  map[string]string // These tensors are outside the layers.
	Layer  string            // A layer's tensors begin with this, and then its number.
	// Inner names a layer's tensors, with their suffix or else for any. A * is an expert's number.
	Inner  map[string]string
	Joined map[string][]joinedPart // Each of these tensors is the rows of several of Inner.
	// SpareFrom, unless it is 0, is the first of the layers that only predict further tokens.
	SpareFrom int `json:"spare_from"`

	Ends          []string // These added tokens end a reply, besides the usual ones.
	GoesOn        string   `json:"goes_on"`         // This one of the usual ones does not.
	ByteLevelOnly bool     `json:"byte_level_only"` // The tokenizer's class cannot be SentencePiece.
	// LegacyPieces says that SentencePiece puts a space before every text, and that added tokens take the one after.
	LegacyPieces bool `json:"legacy_pieces"`
}

type joinedPart struct {
	Name string
	Rows int
}

// The tensors that become part of the config.
const (
	ropeDivisors = "rope_freqs.weight"
	ropeShort    = "rope_factors_short.weight"
	ropeLong     = "rope_factors_long.weight"
)

const (
	embeddings = "token_embd.weight"
	head       = "output.weight"
)

var inLayer = regexp.MustCompile(`^blk\.(\d+)\.(.+?)(\.weight|\.bias)?$`)

// rename also takes joined tensors and stacked experts apart. It refuses a tensor that it does not
// know, since the model would run without it and be wrong.
func (a *architecture) rename(stored []Tensor, parsed *parsecost.Counter) (tensors []Tensor, err error) {
	for _, t := range stored {
		if slices.Contains([]string{ropeDivisors, ropeShort, ropeLong}, t.Name) || a.spare(t.Name) {
			continue
		}
		parts, err := a.partsOf(t, maxTensors-len(tensors))
		if err == nil {
			err = parsed.Take(int64(max(len(parts)-1, 0)) * entryHeap)
		}
		if err != nil {
			return nil, err
		}
		tensors = append(tensors, parts...)
	}
	return tensors, nil
}

func (a *architecture) spare(name string) bool {
	match := inLayer.FindStringSubmatch(name)
	if match == nil || a.SpareFrom == 0 {
		return false
	}
	layer, _ := strconv.Atoi(match[1])
	return layer >= a.SpareFrom
}

// partsOf returns the tensors that a stored one was made of, which may be at most so many.
func (a *architecture) partsOf(t Tensor, most int) ([]Tensor, error) {
	name := a.Outer[t.Name]
	if match := inLayer.FindStringSubmatch(t.Name); match != nil {
		layer, stem, suffix := a.Layer+match[1]+".", match[2], match[3]
		switch {
		case a.Inner[stem+suffix] != "":
			name = layer + a.Inner[stem+suffix]
		case a.Inner[stem] != "" && suffix != "":
			name = layer + a.Inner[stem] + suffix
		case a.Joined[stem] != nil:
			return a.cutRows(t, layer, a.Joined[stem], suffix)
		}
	}
	before, after, stacked := strings.Cut(name, "*")
	switch {
	case name == "":
		return nil, unsupportedf("tensor %q is not supported in the %s architecture", t.Name, a.name)
	case !stacked:
		t.Name = name
		return []Tensor{t}, nil
	case len(t.Shape) != 3:
		return nil, fmt.Errorf("tensor %q has shape %v, and must be a stack of matrices", t.Name, t.Shape)
	case t.Shape[0] > most:
		return nil, errTooManyTensors
	}
	var experts []Tensor
	for e := range t.Shape[0] {
		expert := t.slice(fmt.Sprint(before, e, after), e, 1)
		expert.Shape = t.Shape[1:]
		experts = append(experts, expert)
	}
	return experts, nil
}

func (a *architecture) cutRows(t Tensor, layer string, parts []joinedPart, suffix string) (cut []Tensor, err error) {
	first := 0
	for i, part := range parts {
		last := i == len(parts)-1
		if len(t.Shape) != 2 || part.Rows < 1 || part.Rows > t.Shape[0]-first || last && first+part.Rows < t.Shape[0] {
			return nil, fmt.Errorf("tensor %q has shape %v, and the metadata gives it the rows %v",
				t.Name, t.Shape, parts)
		}
		rows := t.slice(layer+a.Inner[part.Name]+suffix, first, part.Rows)
		rows.Shape = []int{part.Rows, t.Shape[1]}
		cut = append(cut, rows)
		first += part.Rows
	}
	return cut, nil
}

// slice locates a range of t's first dimension. The caller gives it a shape.
func (t Tensor) slice(name string, first, count int) Tensor {
	size := t.Bytes / int64(t.Shape[0])
	offset := t.Offset + int64(first)*size
	return Tensor{Name: name, Type: t.Type, File: t.File, Offset: offset, Bytes: int64(count) * size}
}
