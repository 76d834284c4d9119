package tokenizer

import (
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// checkStop compares a text's first ids, when Encode may stop at them, with those of the whole.
func checkStop(t *testing.T, tok *Tokenizer, text string, whole []int32, stopAt int) {
	t.Helper()
	got, err := tok.Encode([]int32{7}, text, nil, 1+stopAt)
	got = got[1:]
	if err != nil || len(got) < min(stopAt, len(whole)) || len(got) > len(whole) ||
		!slices.Equal(got, whole[:len(got)]) {
		t.Fatalf("%+.60q, stopping at %d of %d: got %v, %v", text, stopAt, len(whole), got, err)
	}
}

// The padding moves each hazard across the end of the first part that is read.
func TestReadingInPartsChangesNoID(t *testing.T) {
	for _, style := range []string{"bert", "xlm-roberta", "unigram", "nfkc"} {
		tok := load(t, filepath.Join("testdata", style))
		for _, hazard := range []string{
			"[MASK]<mask>",
			"<left>most",
			"thewaterthatruns",
			"e\u0301\u0301 cafe\u0301",
			strings.Repeat("a", 101),
		} {
			for pad := 8 * (tok.lookahead - 2); pad < 8*(tok.lookahead+5); pad++ {
				text := strings.Repeat(" ", pad) + hazard + strings.Repeat(" the", 40)
				whole := encode(t, tok, text)
				for stopAt := 1; stopAt < 4; stopAt++ {
					checkStop(t, tok, text, whole, stopAt)
				}
			}
		}
	}
}

func TestWorkIsInProportionToTheLimit(t *testing.T) {
	for _, c := range []struct {
		style, unit string
		fails       bool
	}{
		{"bert", "The river runs. ", false}, {"bert", "世界", false},
		{"xlm-roberta", "The river runs. ", false}, {"xlm-roberta", "世界,", false},
		{"bert", " ", true}, {"bert", "a", true}, {"xlm-roberta", "\x01", true},
	} {
		tok := load(t, filepath.Join("testdata", c.style))
		text := strings.Repeat(c.unit, 8<<20/len(c.unit))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		ids, err := tok.Encode(nil, text, nil, 100)
		runtime.ReadMemStats(&after)
		most := uint64(128 << 10)
		if c.fails {
			most = 2 << 20
		}
		if used := after.TotalAlloc - before.TotalAlloc; (err != nil) != c.fails || used > most {
			t.Errorf("%s, %+q: allocated %d bytes; %v", c.style, c.unit, used, err)
		}
		if !c.fails && !slices.Equal(ids, encode(t, tok, text[:500*len(c.unit)])[:100]) {
			t.Errorf("%s, %+q: got %v", c.style, c.unit, ids)
		}
		if least := tok.MinTokens(len(text)); least != 0 {
			t.Errorf("%s: MinTokens is %d, though a text can have no tokens", c.style, least)
		}
	}
}
