package gguf

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const (
	tokenizerKeys = "tokenizer.ggml."
	tokensKey     = tokenizerKeys + "tokens"
	templateKey   = "tokenizer.chat_template"

	maxTokens     = 1 << 22
	maxTokenBytes = 1 << 16
	maxSuppressed = 1 << 12
)

// The types of token.
const (
	normal = 1 + iota
	unknown
	control
	userDefined
	unused
)

type token struct {
	id   int64
	text []byte
	kind int64
}

// added reports whether t is found in a text before the text is cut up.
func (t token) added() bool { return t.kind == unknown || t.kind == control || t.kind == userDefined }

// vocabulary says where a tokenizer's tables are, and holds the little else that it has.
type vocabulary struct {
	file           File
	tokens, kinds  array
	merges, scores array
	template       text
	pieces         bool // The tokenizer is SentencePiece, and not byte-level.
	scored         bool // Its merges follow from scores, and are not listed.

	style
	named          map[string]token // It maps names such as "bos_token" to their tokens.
	addBOS, addEOS bool
	stops          []int64 // These go in config.json.
	moreEnds       []int64 // These go in layout.EndTokens.
	suppressed     []int64 // These are never generated.
}

// readVocabulary returns nil for a file that has none.
func readVocabulary(m *metadata, arch *architecture) (*vocabulary, error) {
	v := &vocabulary{file: m.file, template: get(m, templateKey, text{})}
	switch model := m.string(tokenizerKeys + "model"); {
	case model == "" || model == "none" || model == "no_vocab":
		return nil, m.err
	case model == "gpt2":
		v.merges = m.array(tokenizerKeys+"merges", kindString)
		v.style = byteLevelStyle(m)
	case model == "llama" && !arch.ByteLevelOnly:
		v.scores = m.array(tokenizerKeys+"scores", kindFloat32)
		v.style = pieceStyle(m, arch)
		v.pieces, v.scored = true, true
	case model == "gemma4":
		v.merges = m.array(tokenizerKeys+"merges", kindString)
		v.style = pieceStyle(m, arch)
		v.pieces = true
	default:
		m.refuse("the tokenizer model %.40q in the %s architecture", model, arch.name)
	}
	v.tokens = m.array(tokensKey, kindString)
	v.kinds = m.array(tokenizerKeys+"token_type", kindInt32)
	if n := v.tokens.count; n > maxTokens || v.kinds.count != n || v.scored && v.scores.count != n {
		m.fail("it has %d tokens: there may be %d, each with a type and, for SentencePiece, a score", n, maxTokens)
	}
	if v.scored { // The table is made whenever the merges are written, and is not kept.
		end := m.parsed.Scope()
		m.err = cmp.Or(m.err, m.parsed.Take(v.pieceTableBytes()))
		end()
	}
	if m.err == nil {
		v.readNamed(m, arch)
		v.suppressed = m.integers(tokenizerKeys+"suppress_tokens", maxSuppressed)
	}
	return v, m.err
}

var tokenNames = [...]string{"bos_token", "eos_token", "unk_token", "pad_token"}

// turnEnds stop a reply if the chat template uses them. The converter does not
// read generation_config.json, where Gemma, Phi-3 and Llama 3 list theirs.
var turnEnds = []string{"<end_of_turn>", "<|end|>", "<|eot_id|>", "<|eom_id|>", "<|im_end|>"}

// textEnds are the added tokens at which llama.cpp stops, whatever the metadata
// says, in the vocabularies of the architectures that are supported.
var textEnds = slices.Concat(turnEnds, []string{
	"<|endoftext|>", "<|end_of_text|>", "<eos>", "</s>", "<EOT>", "<｜end▁of▁sentence｜>",
	"<|fim_pad|>", "<|repo_name|>", "<|file_sep|>", "<fim_pad>", "<reponame>",
})

// endsText passes over Gemma's "</s>", which is a tag of HTML and no control token.
func (t token) endsText() bool {
	return t.added() && slices.Contains(textEnds, string(t.text)) && (t.kind == control || string(t.text) != "</s>")
}

func (v *vocabulary) readNamed(m *metadata, arch *architecture) {
	id := func(name string, inPieces int64) int64 {
		if !v.scored {
			inPieces = -1
		}
		// Some files have 0xFFFFFFFF for none.
		if n := get(m, tokenizerKeys+name+"_token_id", inPieces); n < v.tokens.count {
			return n
		}
		return -1
	}
	ids := [len(tokenNames)]int64{id("bos", 1), id("eos", 2), id("unknown", 0), id("padding", -1)}
	stops := []int64{id("eos", 2), id("eot", -1), id("eom", -1)}
	template := m.string(templateKey)
	ends := slices.DeleteFunc(slices.Clone(turnEnds), func(end string) bool { return !strings.Contains(template, end) })
	ends = append(ends, arch.Ends...)
	goesOn := int64(-1)
	v.named = map[string]token{}
	err := v.each(func(t token) bool {
		if t.added() && string(t.text) == arch.GoesOn {
			goesOn = t.id
		}
		if i := slices.IndexFunc(ends, func(end string) bool { return t.added() && end == string(t.text) }); i >= 0 {
			stops = append(stops, t.id)
			ends = slices.Delete(ends, i, i+1)
		}
		// A damaged file may spell any number of tokens alike.
		if t.endsText() && !slices.Contains(stops, t.id) && len(v.moreEnds) < len(textEnds) {
			v.moreEnds = append(v.moreEnds, t.id)
		}
		for i, id := range ids {
			if id == t.id {
				v.named[tokenNames[i]] = token{id, bytes.Clone(t.text), t.kind}
			}
		}
		return true
	})
	m.err = cmp.Or(m.err, err)
	v.stops = slices.DeleteFunc(stops, func(id int64) bool { return id < 0 || id == goesOn })
	v.moreEnds = slices.DeleteFunc(v.moreEnds, func(id int64) bool { return id == goesOn })

	_, hasBOS := v.named["bos_token"]
	_, hasEOS := v.named["eos_token"]
	v.addBOS = get(m, tokenizerKeys+"add_bos_token", v.usualBOS && hasBOS)
	v.addEOS = get(m, tokenizerKeys+"add_eos_token", false)
	if v.addBOS && !hasBOS || v.addEOS && !hasEOS {
		m.fail("it adds a BOS or EOS token to every text, and does not say which")
	}
}

// each visits the tokens, without those that only pad the embedding table.
// A token's text lasts until the next.
func (v *vocabulary) each(visit func(token) bool) error {
	texts, kinds := v.file.items(v.tokens), v.file.items(v.kinds)
	for id := range v.tokens.count {
		t := token{id, texts.string(maxTokenBytes), int64(kinds.uint(4))}
		if err := cmp.Or(texts.err, kinds.err); err != nil {
			return fmt.Errorf("token %d: %w", id, err)
		}
		// The converter spells Gemma's runs of space marks with spaces.
		if v.scored && t.kind == userDefined && len(bytes.Trim(t.text, " ")) == 0 {
			t.text = bytes.Repeat([]byte(spaceMark), len(t.text))
		}
		if t.kind != unused && len(t.text) > 0 && !visit(t) {
			break
		}
	}
	return nil
}
