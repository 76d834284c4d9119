package tokenizer

import (
	"bytes"
	"encoding/hex"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

// decoder is the file's chain of decoders, reduced to what it does to one token
// and to the start of the text. Only then can tokens be decoded one at a time.
type decoder struct {
	byteLevel    bool
	byteFallback bool
	spaceMark    []byte
	strip        int  // This many leading spaces are removed.
	stripFirst   bool // No space is made for the first token.

	wordPiece     bool // A space goes before each token that lacks the prefix.
	prefix        []byte
	cleanUpTokens bool // Spaces are cleaned up in each token.
	cleanUpText   bool // Spaces are cleaned up in the whole text.
}

func newDecoder(root *component) (decoder, error) {
	var d decoder
	var chain []string
	for _, c := range root.flatten() {
		name := c.Type
		switch {
		case name == "ByteLevel":
			d.byteLevel = true
		case name == "ByteFallback":
			d.byteFallback = true
		case name == "Fuse":
		case name == "Replace" && c.Pattern.String != "" && c.Content == " ":
			d.spaceMark = []byte(c.Pattern.String)
		case name == "Strip" && c.Content == " " && c.Stop == 0:
			d.strip = c.Start
		case name == "Metaspace" && c.Replacement != "":
			d.spaceMark = []byte(c.Replacement)
			d.stripFirst = c.prependScheme() != "never"
			if d.stripFirst {
				d.strip = 1
			}
		case name == "WordPiece":
			d = decoder{
				wordPiece:     true,
				prefix:        []byte(c.Prefix),
				cleanUpTokens: on(c.Cleanup),
				strip:         1,
				stripFirst:    true,
			}
		default:
			return d, unsupported("decoder", name)
		}
		chain = append(chain, name)
	}
	switch name := strings.Join(chain, ", "); name {
	case "ByteLevel", "Metaspace", "WordPiece",
		"Replace, ByteFallback", "Replace, ByteFallback, Fuse", "Replace, ByteFallback, Fuse, Strip":
		return d, nil
	case "":
		return d, unsupported("decoder", "null")
	default:
		return d, unsupported("decoder sequence", name)
	}
}

// spelling returns nil for an id that the reference skips: an unknown one,
// or a special one unless the normalizer respelled it.
func (t *Tokenizer) spelling(id int32) []byte {
	p := t.added.byID(id)
	switch {
	case p == nil:
		return t.vocab.token(id)
	case p.token.Special && string(p.text) == p.token.Content:
		return nil
	}
	return p.text
}

// AppendToken appends the bytes of one token, which may be part of a character.
// It appends nothing for a special or unknown id, and allocates only to grow dst.
func (t *Tokenizer) AppendToken(dst []byte, id int32) []byte {
	if id < 0 || t.added.special.has(id) {
		return dst
	}
	return t.decoder.appendBytes(dst, t.spelling(id))
}

func (d *decoder) appendBytes(dst, token []byte) []byte {
	if d.byteLevel {
		return appendByteLevel(dst, token)
	}
	if d.wordPiece {
		from := len(dst)
		rest, continues := bytes.CutPrefix(token, d.prefix)
		if !continues && token != nil {
			dst = append(dst, ' ')
		}
		return d.cleanUpToken(append(dst, rest...), from)
	}
	if c, ok := d.fallbackByte(token); ok {
		return append(dst, c)
	}
	for {
		before, after, found := bytes.Cut(token, d.spaceMark)
		dst = append(dst, before...)
		if !found {
			return dst
		}
		dst = append(dst, ' ')
		token = after
	}
}

// firstBytes spells the first token of a text, for a decoder with stripFirst.
func (d *decoder) firstBytes(token []byte) []byte {
	if d.wordPiece {
		return d.cleanUpToken(bytes.Clone(token), 0)
	}
	return bytes.ReplaceAll(token, d.spaceMark, nil)
}

// The reference's replacements, in its order. None makes a text longer.
var (
	textCleanUps = [][2]string{
		{" .", "."}, {" ?", "?"}, {" !", "!"}, {" ,", ","}, {" ' ", "'"},
		{" n't", "n't"}, {" 'm", "'m"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"},
	}
	tokenCleanUps = slices.Concat(textCleanUps[:7], [][2]string{{" do not", " don't"}}, textCleanUps[7:])
)

func (d *decoder) cleanUpToken(text []byte, from int) []byte {
	if !d.cleanUpTokens {
		return text
	}
	return text[:from+len(cleanUpSpaces(text[from:], tokenCleanUps))]
}

// cleanUpSpaces works in place.
func cleanUpSpaces(text []byte, replacements [][2]string) []byte {
	for _, r := range replacements {
		out := text[:0]
		for found := true; found; {
			var before []byte
			before, text, found = bytes.Cut(text, []byte(r[0]))
			out = append(out, before...)
			if found {
				out = append(out, r[1]...)
			}
		}
		text = out
	}
	return text
}

// appendByteLevel takes a token as plain UTF-8 if any of it is outside the
// byte-level alphabet, as added tokens may be.
func appendByteLevel(dst, token []byte) []byte {
	from := len(dst)
	for rest := token; len(rest) > 0; {
		r, size := utf8.DecodeRune(rest)
		if int(r) >= len(runeToByte) || runeToByte[r] < 0 {
			return append(dst[:from], token...)
		}
		dst = append(dst, byte(runeToByte[r]))
		rest = rest[size:]
	}
	return dst
}

func (d *decoder) fallbackByte(token []byte) (byte, bool) {
	if !d.byteFallback || len(token) != len("<0xNN>") || string(token[:3]) != "<0x" || token[5] != '>' {
		return 0, false
	}
	var c [1]byte
	_, err := hex.Decode(c[:], token[3:5])
	return c[0], err == nil
}

// Text turns bytes gathered with AppendToken into valid UTF-8, with U+FFFD for
// what is not. It strips the space that a byte-fallback tokenizer puts before a
// text, unless the bytes are the continuation of one.
func (t *Tokenizer) Text(raw []byte, continuation bool) string {
	for n := 0; !continuation && n < t.decoder.strip && len(raw) > 0 && raw[0] == ' '; n++ {
		raw = raw[1:]
	}
	switch {
	case utf8.Valid(raw):
		return string(raw)
	case t.decoder.byteFallback:
		return string(bytes.Runes(raw)) // This gives one U+FFFD per byte.
	}
	// One U+FFFD per broken character. This decoder replaces and never fails.
	text, _ := unicode.UTF8.NewDecoder().Bytes(raw)
	return string(text)
}

// Decode returns what transformers' decode(ids, skip_special_tokens=True) does.
//
// That is Text of the tokens' bytes, but for four quirks of the reference: a run
// of <0xNN> tokens that is not valid as a whole is replaced as a whole, the first
// token loses every Metaspace mark and keeps its WordPiece prefix, a special token
// that the normalizer respells is not skipped, and clean_up_tokenization_spaces
// applies unless the model is BPE.
func (t *Tokenizer) Decode(ids []int32) string {
	var raw []byte
	run := 0 // The current run of <0xNN> tokens starts here.
	first := true
	endRun := func() {
		if t.decoder.byteFallback && !utf8.Valid(raw[run:]) {
			raw = append(raw[:run], strings.Repeat(string(utf8.RuneError), len(raw)-run)...)
		}
	}
	for _, id := range ids {
		token := t.spelling(id)
		if c, ok := t.decoder.fallbackByte(token); ok {
			raw = append(raw, c)
		} else if token != nil {
			endRun()
			if first && t.decoder.stripFirst {
				raw = t.decoder.firstBytes(token)
			} else {
				raw = t.decoder.appendBytes(raw, token)
			}
			run = len(raw)
			first = false
		}
	}
	endRun()
	if t.decoder.cleanUpText {
		raw = cleanUpSpaces(raw, textCleanUps)
	}
	return t.Text(raw, t.decoder.stripFirst)
}

// AppendWithSpecial is [Tokenizer.AppendToken], but it spells a special token too.
func (t *Tokenizer) AppendWithSpecial(dst []byte, id int32) []byte {
	if id >= 0 && t.added.special.has(id) {
		if p := t.added.byID(id); p != nil {
			return append(dst, p.token.Content...)
		}
	}
	return t.AppendToken(dst, id)
}
