package gguf

import (
	"cmp"
	"slices"
	"strings"
)

// A style is the rules of a tokenizer. GGUF has only a name for them.
type style struct {
	normalizer, preTokenizer, decoder object
	wholeWords                        bool // A word in the vocabulary is not built by merges.
	usualBOS                          bool // A text gets a BOS token unless the file says otherwise.
	trimsAfter                        func(token) bool
}

const (
	contractions = `(?i:'s|'t|'re|'ve|'m|'ll|'d)`
	lead         = `[^\r\n\p{L}\p{N}]?`
	upper        = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`
	lower        = `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
	marks        = `| ?[^\s\p{L}\p{N}]+`
	spaces       = `|\s*[\r\n]+|\s+(?!\S)|\s+`

	gpt2Words   = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+` + marks + `|\s+(?!\S)|\s+`
	llama3Words = contractions + `|` + lead + `\p{L}+|\p{N}{1,3}` + marks + `[\r\n]*` + spaces
	qwen2Words  = contractions + `|` + lead + `\p{L}+|\p{N}` + marks + `[\r\n]*` + spaces
	qwen35Words = contractions + `|` + lead + `[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*` + spaces
	tekkenWords = lead + upper + `*` + lower + `+|` + lead + upper + `+` + lower +
		`*|\p{N}` + marks + `[\r\n/]*` + spaces
	gpt4oWords = lead + upper + `*` + lower + `+` + contractions + `?|` +
		lead + upper + `+` + lower + `*` + contractions + `?|\p{N}{1,3}` + marks + `[\r\n/]*` + spaces
)

var byteLevelStyles = []struct {
	names                string
	patterns             []string
	nfc, wholeWords, bos bool
}{
	// The last three split digits too, by their tokenizer.json, but transformers
	// loads them as GPT2Tokenizer, which does not.
	{names: "gpt-2 smollm starcoder refact", patterns: []string{gpt2Words}},
	{names: "llama-bpe llama3 llama-v3", patterns: []string{llama3Words}, wholeWords: true, bos: true},
	{names: "dbrx smaug-bpe", patterns: []string{llama3Words}},
	{names: "qwen2 deepseek-r1-qwen", patterns: []string{qwen2Words}, nfc: true},
	{names: "qwen35", patterns: []string{qwen35Words}, nfc: true},
	{names: "tekken", patterns: []string{tekkenWords}, wholeWords: true, bos: true},
	{names: "gpt-4o", patterns: []string{gpt4oWords}},
	{
		names:    "deepseek-coder",
		patterns: []string{`[\r\n]`, `\s?\p{L}+`, `\s?\p{P}+`, "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+", `\p{N}`},
	},
}

func byteLevelStyle(m *metadata) style {
	name := cmp.Or(m.string(tokenizerKeys+"pre"), "default")
	bytes := object{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false}
	var known []string
	for _, b := range byteLevelStyles {
		known = append(known, strings.Fields(b.names)...)
		if !slices.Contains(known, name) {
			continue
		}
		var steps []object
		for _, pattern := range b.patterns {
			steps = append(steps, object{
				"type":     "Split",
				"pattern":  object{"Regex": pattern},
				"behavior": "Isolated",
				"invert":   false,
			})
		}
		return style{
			normalizer:   normalizer(m, b.nfc),
			preTokenizer: sequence("pretokenizers", append(steps, bytes)...),
			decoder:      bytes,
			wholeWords:   b.wholeWords,
			usualBOS:     b.bos,
		}
	}
	m.refuse("the pre-tokenizer %.40q, which is none of %s,", name, strings.Join(known, ", "))
	return style{}
}

const spaceMark = "▁"

func pieceStyle(m *metadata, arch *architecture) style {
	replace := func(old, content string) object {
		return object{"type": "Replace", "pattern": object{"String": old}, "content": content}
	}
	s := style{usualBOS: true}
	scheme := m.string(tokenizerKeys + "metaspace.prepend_scheme")
	if !get(m, tokenizerKeys+"add_space_prefix", true) {
		scheme = "never"
	}
	var steps []object
	if arch.LegacyPieces && scheme == "" {
		steps = []object{{"type": "Prepend", "prepend": spaceMark}, replace(" ", spaceMark)}
	} else {
		s.preTokenizer = object{
			"type":           "Metaspace",
			"replacement":    spaceMark,
			"prepend_scheme": cmp.Or(scheme, "first"),
			"split":          false,
		}
	}
	s.normalizer = normalizer(m, false, steps...)
	steps = []object{replace(spaceMark, " "), {"type": "ByteFallback"}, {"type": "Fuse"}}
	if scheme != "never" {
		steps = append(steps, object{"type": "Strip", "content": " ", "start": 1, "stop": 0})
	}
	s.decoder = sequence("decoders", steps...)
	// GGUF drops the options of added tokens, and Phi-3's prompts depend on this one.
	if arch.LegacyPieces {
		s.trimsAfter = func(t token) bool {
			return !slices.Contains([]string{"<unk>", "<s>", "<|endoftext|>"}, string(t.text))
		}
	}
	return s
}

func normalizer(m *metadata, nfc bool, steps ...object) object {
	for _, key := range []string{"normalizer.lowercase", "normalizer.strip_accents", "remove_extra_whitespaces"} {
		if get(m, tokenizerKeys+key, false) {
			m.refuse("%s%s", tokenizerKeys, key)
		}
	}
	if get(m, tokenizerKeys+"normalizer.nfc", nfc) {
		steps = slices.Insert(steps, 0, object{"type": "NFC"})
	}
	return sequence("normalizers", steps...)
}

func sequence(member string, steps ...object) object {
	if len(steps) == 0 {
		return nil
	}
	return object{"type": "Sequence", member: steps}
}
