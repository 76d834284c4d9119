package tokenizer

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io/fs"
	"strconv"
	"unicode"
	"unicode/utf8"
)

// A vocabulary in tiktoken's format has no merges and no rules, which are in Python code beside it. That code is
// never run: classes.json has what it says.

const ranksName = "tiktoken.model"

// scanRanks reads lines that each hold a token's bytes in base64, and its id. It spells the tokens as a byte-level
// tokenizer.json does, so that everything else can treat the two alike.
func scanRanks(files fs.FS, visit func(entry) error) error {
	var raw, token []byte
	return eachLine(files, ranksName, func(number int32, line []byte) (err error) {
		if len(line) == 0 {
			return nil
		}
		encoded, rank, _ := bytes.Cut(line, []byte(" "))
		raw, err = base64.StdEncoding.AppendDecode(raw[:0], encoded)
		id, errID := strconv.Atoi(string(rank))
		if err != nil || len(raw) == 0 || errID != nil || id < 0 || id >= maxIDs {
			return fmt.Errorf("line %d is not a token in base64, a space and an id from 0 to %d", number+1, maxIDs-1)
		}
		token = appendSpelled(token[:0], raw)
		return visit(entry{token: token, id: int32(id)})
	})
}

// rebuildRanked fills the ids after the vocabulary with the tokens that the config names there, and with
// placeholders. tiktoken finds each as it is written, whatever options the config gives it.
func rebuildRanked(s *spec, c config) {
	s.model = modelOptions{Type: "BPE", IgnoreMerges: true}
	s.preTokenizer = s.class.splitting(new(false))
	s.decoder = &component{Type: "ByteLevel"}
	for i := range s.class.Reserved {
		id := s.counts.tokens + i
		a, named := c.Added[id]
		if !named {
			a = addedToken{Content: fmt.Sprintf("<|reserved_token_%d|>", id), Special: true}
		}
		delete(c.Added, id)
		s.added = append(s.added, addedToken{Content: a.Content, Special: a.Special, id: int32(id)})
	}
	for _, content := range s.named {
		for i := range s.added {
			s.added[i].Special = s.added[i].Special || s.added[i].Content == content
		}
	}
}

// checkRanked refuses files with which tiktoken would fail, or would give a token another id.
func (t *Tokenizer) checkRanked(s *spec) error {
	if s.counts.ids != s.counts.tokens {
		return fmt.Errorf("its %d tokens have ids up to %d", s.counts.tokens, s.counts.ids-1)
	}
	for c := range 256 {
		if _, found := t.vocab.find(appendSpelled(nil, []byte{byte(c)})); !found {
			return fmt.Errorf("it has no token for the byte %#02x", c)
		}
	}
	for _, a := range s.added {
		if id, _ := t.id(a.Content); id != a.id {
			return fmt.Errorf("the token %.40q of %s must be in added_tokens_decoder once, with one of the %d ids "+
				"after this vocabulary", a.Content, configName, s.class.Reserved)
		}
	}
	return nil
}

// A runSplitter cuts a text into pieces of at most Piece characters. Within each, it cuts after every Run characters
// that are all white space, or all not. The models' code does so because tiktoken fails on long texts.
type runSplitter struct{ Piece, Run int }

func (s runSplitter) split(w *workspace, level int, text []byte, first bool) bool {
	start, inPiece, inRun := 0, 0, 0
	wasSpace := false
	for at := 0; at < len(text); {
		r, size := utf8.DecodeRune(text[at:])
		isSpace := unicode.IsSpace(r) || '\x1c' <= r && r <= '\x1f' // This is Python's str.isspace.
		if isSpace != wasSpace {
			inRun = 0
		}
		if inPiece == s.Piece || inRun == s.Run {
			if !w.word(level+1, text[start:at], first && start == 0) {
				return false
			}
			start = at
			inRun = 0
			inPiece %= s.Piece
		}
		wasSpace = isSpace
		inPiece++
		inRun++
		at += size
	}
	return w.word(level+1, text[start:], first && start == 0)
}
