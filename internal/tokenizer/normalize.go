package tokenizer

import (
	"bytes"
	"regexp"
	"slices"
	"strconv"
	"unicode"
	"unicode/utf8"
)

// A normalizer is one step, with what is known of it from its component.
type normalizer struct {
	rewriter
	kind   string
	growth float64 // It makes at most this many bytes of one.
}

type rewriter struct {
	apply  func(text []byte) []byte // It leaves text as it is, and may return it.
	shrink int                      // The result is at least len(text)/shrink long, unless this is unlimited.
}

func newNormalizers(root *component) (steps []normalizer, err error) {
	for _, c := range root.flatten() {
		step, err := newNormalizer(c)
		if err != nil {
			return nil, err
		}
		steps = append(steps, normalizer{step, c.Type, c.growth()})
	}
	return steps, nil
}

func newNormalizer(c *component) (rewriter, error) {
	switch c.Type {
	case "NFC":
		return rewriter{nfc.apply, 4}, nil
	case "NFD":
		return rewriter{nfd.apply, 3}, nil
	case "NFKC":
		return rewriter{nfkc.apply, 8}, nil
	case "NFKD":
		return rewriter{nfkd.apply, 4}, nil
	case "Lowercase":
		return rewriter{lowercase, 3}, nil
	case "StripAccents":
		return rewriter{combiningMarks.remove, unlimited}, nil
	case "BertNormalizer":
		return rewriter{newBertNormalizer(c).apply, unlimited}, nil
	case "Precompiled":
		m, err := newCharsmap(c.Charsmap)
		return rewriter{m.apply, unlimited}, err
	case "Strip":
		return rewriter{stripper(c.StripLeft, c.StripRight), unlimited}, nil
	case "Prepend":
		prefix := []byte(c.Prepend)
		return rewriter{func(text []byte) []byte { return slices.Concat(prefix, text) }, 1}, nil
	case "Replace":
		return newReplacer(c)
	}
	return rewriter{}, unsupported("normalizer", c.Type)
}

func (t *Tokenizer) normalize(text []byte) []byte {
	for _, n := range t.normalizers {
		if len(text) > 0 {
			text = n.apply(text)
		}
	}
	return text
}

// lowercase goes character by character, so there is no final sigma.
func lowercase(text []byte) []byte {
	out := make([]byte, 0, len(text))
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		lower := unicode.ToLower(r)
		if r >= utf8.RuneSelf && newerLower[r] != 0 {
			lower = newerLower[r]
		}
		out = utf8.AppendRune(out, lower)
		text = text[size:]
		if r == 'İ' {
			out = append(out, "\u0307"...)
		}
	}
	return out
}

func stripper(left, right bool) func([]byte) []byte {
	return func(text []byte) []byte {
		if left {
			text = bytes.TrimLeftFunc(text, unicode.IsSpace)
		}
		if right {
			text = bytes.TrimRightFunc(text, unicode.IsSpace)
		}
		return text
	}
}

// spaceRun matches the patterns that tokenizers replace in practice. Others could
// look any distance ahead, and a long text could then not be read in part.
var spaceRun = regexp.MustCompile(`^(?: |\\s)(?:\+|\{([1-9]),\})$`)

// leastRun returns the n of a spaceRun that ends in {n,}, and otherwise 0.
func leastRun(pattern string) (n int) {
	if parts := spaceRun.FindStringSubmatch(pattern); parts != nil {
		n, _ = strconv.Atoi(parts[1])
	}
	return n
}

func newReplacer(c *component) (rewriter, error) {
	content := []byte(c.Content)
	if old := []byte(c.Pattern.String); len(old) > 0 {
		n := rewriter{func(text []byte) []byte { return bytes.ReplaceAll(text, old, content) }, unlimited}
		if len(content) > 0 {
			n.shrink = (len(old) + len(content) - 1) / len(content)
		}
		return n, nil
	}
	if !spaceRun.MatchString(c.Pattern.Regex) {
		return rewriter{}, unsupported("Replace pattern", c.Pattern.Regex)
	}
	least := leastRun(c.Pattern.Regex)
	inRun := unicode.IsSpace
	if c.Pattern.Regex[0] == ' ' {
		inRun = func(r rune) bool { return r == ' ' }
	}
	return rewriter{func(text []byte) []byte {
		out := make([]byte, 0, len(text))
		for {
			at := bytes.IndexFunc(text, inRun)
			if at < 0 {
				return append(out, text...)
			}
			rest := bytes.TrimLeftFunc(text[at:], inRun)
			run := text[at : len(text)-len(rest)]
			if utf8.RuneCount(run) >= least {
				run = content
			}
			out = append(append(out, text[:at]...), run...)
			text = rest
		}
	}, unlimited}, nil
}
