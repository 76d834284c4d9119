package sluice

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/sentence"
	"github.com/sluice/sluice/internal/tokenizer"
	"github.com/sluice/sluice/sinks"
	"github.com/sluice/sluice/stages"
)

const (
	maxLabels     = 1024
	maxLabelBytes = 256
)

// A Classification labels each row. A job writes the columns label and probs,
// which is in the order of the labels.
type Classification struct {
	// Labels is the answers that a language model may give. Each is tokenized by
	// itself and scored in full as the start of the answer, and the probabilities are
	// scaled to sum to 1. If there are none, the model's own classification head is used.
	Labels []string `json:"labels"`
}

// A Class is the output of a [Classification].
type Class struct {
	Label string    // the likeliest, without spaces round it
	Probs []float32 // the probability of each of Labels
	// Labels is one slice for all rows, so it must not be changed.
	Labels []string
}

func (c Classification) prepare(m *Model) (*recipe, func(*stages.Row) Class, error) {
	c.Labels = slices.Clone(c.Labels)
	by := c.byHead
	if len(c.Labels) > 0 {
		by = c.byLabels
	}
	r, probabilities, err := by(m)
	if err != nil {
		return nil, nil, err
	}
	r.settings = c
	return r, func(row *stages.Row) Class {
		probs := probabilities(row.Values)
		return Class{strings.TrimSpace(c.Labels[slices.Index(probs, slices.Max(probs))]), probs, c.Labels}
	}, nil
}

func (c Classification) recipe(m *Model, _ *Job) (*recipe, error) {
	fields := []sinks.Field{{Name: "label", Kind: sinks.String}, {Name: "probs", Kind: sinks.Float32List}}
	return tabulate(m, c, fields, func(class Class, _ *stages.Row) []any { return []any{class.Label, class.Probs} })
}

// byHead also fills in the labels, so that the output's footer has them.
func (c *Classification) byHead(m *Model) (*recipe, func([]float32) []float32, error) {
	config := m.small.Config()
	names, _ := config["id2label"].(map[string]any)
	count, _ := strconv.Atoi(fmt.Sprint(config["num_labels"]))
	for i := range min(cmp.Or(len(names), max(count, 0), 2), 1<<16) {
		name, _ := names[strconv.Itoa(i)].(string)
		c.Labels = append(c.Labels, cmp.Or(name, fmt.Sprint("LABEL_", i)))
	}
	length, err := sentence.MaxLength(m.sentenceFiles())
	if err != nil {
		return nil, nil, m.unsuited(err)
	}
	r := valuesRecipe("classify", execute.Classes, length)
	r.values = len(c.Labels)
	switch kind := config["problem_type"]; {
	case kind == "regression":
		return nil, nil, usagef("model %s is a regression, which has no labels", m.name)
	case kind == "multi_label_classification" || len(c.Labels) == 1:
		return r, sigmoids, nil
	}
	return r, softmax, nil
}

func (c *Classification) byLabels(m *Model) (*recipe, func([]float32) []float32, error) {
	if m.tokenizer == nil || len(c.Labels) < 2 || len(c.Labels) > maxLabels {
		return nil, nil, usagef("--labels needs a model with a tokenizer, and 2 to %d labels", maxLabels)
	}
	lists, longest := make([][]int32, len(c.Labels)), 0
	for i, label := range c.Labels {
		if strings.TrimSpace(label) == "" || len(label) > maxLabelBytes || !utf8.ValidString(label) {
			return nil, nil, usagef("--labels: %.40q is not UTF-8 text of 1 to %d bytes", label, maxLabelBytes)
		}
		ids, err := labelTokens(m.tokenizer, label)
		if err != nil || len(ids) == 0 || slices.ContainsFunc(lists, func(other []int32) bool { return slices.Equal(other, ids) }) {
			return nil, nil, cmp.Or(err, usagef("--labels: the model cannot tell %q from another label", label))
		}
		lists[i], longest = ids, max(longest, len(ids))
	}
	tree := stages.NewLabels(lists)
	r := &recipe{name: "classify", labels: len(lists), reserve: longest, reserveName: "a label of length", task: func(*Model) stages.Task { return tree }}
	r.draws, r.probes = tree.Needs()
	longer := extensions(lists)
	return r, func(logprobs []float32) []float32 {
		whole := softmax(logprobs)
		// An answer that goes on to be a longer label is not the shorter one.
		probs, sum := slices.Clone(whole), float32(0)
		for i := range probs {
			for _, j := range longer[i] {
				probs[i] = max(probs[i]-whole[j], 0)
			}
			sum += probs[i]
		}
		for i := range probs {
			probs[i] /= sum
		}
		return probs
	}, nil
}

// labelTokens tokenizes a label as plain text. One that goes on from a raw prompt
// with a space is put after a word, since some tokenizers add a space to a text's start.
func labelTokens(tok *tokenizer.Tokenizer, label string) ([]int32, error) {
	encode := func(text string) ([]int32, error) {
		return tok.Encode(nil, text, []tokenizer.Span{{End: len(text)}}, 0)
	}
	if strings.HasPrefix(label, " ") {
		word, _ := encode("a")
		if both, err := encode("a" + label); err == nil && len(both) > len(word) && slices.Equal(both[:len(word)], word) {
			return both[len(word):], nil
		}
	}
	return encode(label)
}

// extensions lists, for each list of tokens, the others of which it is the longest prefix.
func extensions(lists [][]int32) [][]int {
	longer := make([][]int, len(lists))
	for i, list := range lists {
		parent := -1
		for j, start := range lists {
			if len(start) < len(list) && slices.Equal(start, list[:len(start)]) && (parent < 0 || len(start) > len(lists[parent])) {
				parent = j
			}
		}
		if parent >= 0 {
			longer[parent] = append(longer[parent], i)
		}
	}
	return longer
}

// softmax and sigmoids work in place.
func softmax(logits []float32) []float32 {
	top, sum := float64(slices.Max(logits)), 0.0
	for _, x := range logits {
		sum += math.Exp(float64(x) - top)
	}
	for i, x := range logits {
		logits[i] = float32(math.Exp(float64(x)-top) / sum)
	}
	return logits
}

func sigmoids(logits []float32) []float32 {
	for i, x := range logits {
		logits[i] = float32(1 / (1 + math.Exp(-float64(x))))
	}
	return logits
}
