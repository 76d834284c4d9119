package tokenizer

import (
	"cmp"
	"slices"
	"strings"
)

// A class is one of transformers' tokenizer classes. All but the generic one
// keep only the vocabulary, merges and post-processor of tokenizer.json, and
// build the rest their own way.
type class struct {
	defaults      map[string]string // The config may leave out these named tokens.
	rebuild       func(*spec, config)
	resetsSpecial bool // Special tokens lose lstrip, rstrip and their other options.
	readsLines    bool // A vocab.txt will do for tokenizer.json.
	typed         bool // The model is given token types.
}

const (
	genericClass = "TokenizersBackend"
	endOfText    = "<|endoftext|>"
	spaceMark    = "▁"
	qwen2Pattern = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}` +
		`| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
)

var (
	robertaTokens = map[string]string{
		"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "sep_token": "</s>",
		"pad_token": "<pad>", "cls_token": "<s>", "mask_token": "<mask>",
	}
	bertTokens = map[string]string{
		"unk_token": "[UNK]", "sep_token": "[SEP]", "pad_token": "[PAD]", "cls_token": "[CLS]", "mask_token": "[MASK]",
	}
)

var classes = map[string]class{
	genericClass:          {},
	"PreTrainedTokenizer": {},
	"GPT2Tokenizer": {
		defaults: map[string]string{"bos_token": endOfText, "eos_token": endOfText, "unk_token": endOfText},
		rebuild:  rebuildGPT2,
	},
	"RobertaTokenizer":    {defaults: robertaTokens, rebuild: rebuildRoberta},
	"XLMRobertaTokenizer": {defaults: robertaTokens, rebuild: rebuildXLMRoberta},
	"BertTokenizer":       {defaults: bertTokens, rebuild: rebuildBert, readsLines: true, typed: true},
	"DistilBertTokenizer": {defaults: bertTokens, rebuild: rebuildBert, readsLines: true},
	"Qwen2Tokenizer": {
		defaults:      map[string]string{"eos_token": endOfText, "unk_token": endOfText, "pad_token": endOfText},
		rebuild:       rebuildQwen2,
		resetsSpecial: true,
	},
	"LlamaTokenizer": {
		defaults: map[string]string{"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
		rebuild:  rebuildLlama,
	},
	"GemmaTokenizer": {
		defaults: map[string]string{
			"bos_token": "<bos>", "eos_token": "<eos>", "unk_token": "<unk>",
			"pad_token": "<pad>", "mask_token": "<mask>",
		},
		rebuild: rebuildGemma,
	},
}

// className picks the class as AutoTokenizer does, from the one that the files
// declare and the model's type.
func (s *spec) className(declared, modelType string) string {
	declared = strings.TrimSuffix(declared, "Fast")
	isByteLevel := func(c *component) bool { return c.Type == "ByteLevel" }
	steps := append(s.preTokenizer.flatten(), s.decoder.flatten()...)
	if declared == "LlamaTokenizer" && slices.ContainsFunc(steps, isByteLevel) {
		declared = genericClass
	}
	switch modelType {
	case "mistral", "mixtral", "phi3":
		return genericClass
	case "qwen2":
		return "Qwen2Tokenizer"
	case "qwen2_moe", "qwen3", "qwen3_moe":
		return cmp.Or(declared, "Qwen2Tokenizer")
	case "gemma", "gemma2", "gemma3", "gemma3_text":
		return cmp.Or(declared, "GemmaTokenizer")
	case "gpt2":
		return cmp.Or(declared, "GPT2Tokenizer")
	case "roberta":
		return cmp.Or(declared, "RobertaTokenizer")
	case "xlm-roberta":
		return cmp.Or(declared, "XLMRobertaTokenizer")
	case "bert", "distilbert":
		return cmp.Or(declared, "BertTokenizer")
	}
	return cmp.Or(declared, genericClass)
}

func rebuildGPT2(s *spec, c config) {
	s.model = modelOptions{Type: s.model.Type}
	s.normalizer = nil
	s.preTokenizer = &component{Type: "ByteLevel", AddPrefixSpace: cmp.Or(c.AddPrefixSpace, new(false))}
	s.decoder = &component{Type: "ByteLevel"}
}

func rebuildRoberta(s *spec, c config) {
	rebuildGPT2(s, c)
	s.postProcessor = s.framing("RobertaProcessing", "cls_token", "sep_token")
}

func rebuildXLMRoberta(s *spec, c config) {
	s.model = modelOptions{Type: "Unigram", UnkID: new(int32(3)), exactScores: true}
	steps := s.normalizer.flatten()
	s.normalizer = nil
	if i := slices.IndexFunc(steps, func(c *component) bool { return c.Type == "Precompiled" }); i >= 0 {
		s.normalizer = steps[i]
	}
	s.decoder = &component{Type: "Metaspace", Replacement: spaceMark, AddPrefixSpace: c.AddPrefixSpace}
	s.preTokenizer = &component{Type: "Sequence", Pretokenizers: []*component{{Type: "WhitespaceSplit"}, s.decoder}}
	s.postProcessor = s.framing("RobertaProcessing", "bos_token", "eos_token")
}

func rebuildBert(s *spec, c config) {
	s.model = modelOptions{Type: "WordPiece", UnkToken: new(s.named["unk_token"]), Prefix: "##", MaxChars: 100}
	s.normalizer = &component{
		Type:          "BertNormalizer",
		HandleChinese: c.SpaceChinese,
		StripAccents:  c.StripAccents,
		Lowercase:     c.Lowercase,
	}
	s.preTokenizer = &component{Type: "BertPreTokenizer"}
	s.postProcessor = s.framing("BertProcessing", "cls_token", "sep_token")
	s.decoder = &component{Type: "WordPiece", Prefix: "##"}
}

func rebuildQwen2(s *spec, c config) {
	rebuildGPT2(s, c)
	s.normalizer = &component{Type: "NFC"}
	s.preTokenizer.UseRegex = new(false)
	split := &component{Type: "Split", Behavior: "Isolated"}
	split.Pattern.Regex = qwen2Pattern
	s.preTokenizer = &component{Type: "Sequence", Pretokenizers: []*component{split, s.preTokenizer}}
}

func rebuildLlama(s *spec, c config) {
	s.model = modelOptions{Type: s.model.Type, ByteFallback: true}
	s.normalizer = nil
	s.preTokenizer = &component{Type: "Metaspace", Replacement: spaceMark, PrependScheme: "never", Split: new(false)}
	s.decoder = byteFallbackDecoder()
	if on(c.AddPrefixSpace) {
		s.preTokenizer.PrependScheme = "first"
		if c.Legacy {
			s.preTokenizer.PrependScheme = "always"
		}
		s.decoder.Decoders = append(s.decoder.Decoders, &component{Type: "Strip", Content: " ", Start: 1})
	}
}

func rebuildGemma(s *spec, _ config) {
	s.model = modelOptions{Type: s.model.Type, ByteFallback: true, FuseUnk: true, UnkToken: new(s.named["unk_token"])}
	s.normalizer = replacing(" ", spaceMark)
	s.preTokenizer = nil // The class splits at spaces, and the normalizer leaves none.
	s.decoder = byteFallbackDecoder()
}

// framing returns a post-processor that puts two of the named tokens round a text.
func (s *spec) framing(kind, first, last string) *component {
	return &component{Type: kind, Cls: [2]any{s.named[first]}, Sep: [2]any{s.named[last]}}
}

func byteFallbackDecoder() *component {
	steps := []*component{replacing(spaceMark, " "), {Type: "ByteFallback"}, {Type: "Fuse"}}
	return &component{Type: "Sequence", Decoders: steps}
}

func replacing(old, content string) *component {
	c := &component{Type: "Replace", Content: content}
	c.Pattern.String = old
	return c
}
