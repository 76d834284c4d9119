package grammar

import (
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestHeldStatesKeepTheirMasks(t *testing.T) {
	const longest = 3 * MaxHeld
	g := guideOf(t, `{"type":"string","maxLength":`+strconv.Itoa(longest)+`}`)
	var held []*State
	var masks [][]uint64
	for n := range MaxHeld - 1 {
		s := g.Next(g.Start(), []byte(`"`+strings.Repeat("a", longest-n)))
		held = append(held, s)
		masks = append(masks, slices.Clone(s.Mask()))
	}
	// One place is left for all the states of this text.
	s := g.Next(g.Start(), []byte(`"`))
	letter := []byte("a")
	allocations := testing.AllocsPerRun(longest-1, func() { s = g.Next(s, letter) })
	if s != held[0] || allocations > 0 {
		t.Errorf("the end of the string is state %p, not %p, with %v allocations a token", s, held[0], allocations)
	}
	for i, s := range held {
		checkMask(t, g, s, nil)
		if !slices.Equal(s.Mask(), masks[i]) {
			t.Fatalf("the mask of state %d has changed", i)
		}
	}
}

func TestLookingAheadLeavesAStateForTheText(t *testing.T) {
	g := must(must(Compile([]byte(`{"type":"string","maxLength":9}`))).Guide(guideOf(t, `{"const":1}`).Tokens, 4))
	s := g.Next(g.Start(), []byte(`"`))
	if g.Ahead(s, []byte("\n")) != nil || g.Ahead(s, []byte(`"`)) != nil {
		t.Error("there is a state after a text that is not allowed, or after the end")
	}
	first := g.Ahead(s, []byte("a"))
	if second := g.Ahead(first, []byte("a")); second == nil || g.Ahead(second, []byte("a")) != nil {
		t.Fatal("a guide of four states does not look exactly two ahead")
	}
	s = g.Next(s, []byte("a"))
	if s != first {
		t.Error("the text did not come to the state that was foreseen")
	}
	checkMask(t, g, g.Next(s, []byte("bcd")), nil)
}

func TestTheLongestTokenOfAKeyIsForced(t *testing.T) {
	g := guideOf(t, `{"type":"object","required":["hello"],"properties":{"hello":{"type":"string"}}}`)
	key := g.Next(g.Start(), []byte(`{"`))
	if token, ok := key.Forced(); !ok || spellings[token] != "hello" {
		t.Errorf("got %q, %v", spellings[token], ok)
	}
	if token, ok := g.Next(key, []byte(`hello":"`)).Forced(); ok {
		t.Errorf("in a string, %q is forced", spellings[token])
	}
}

func TestMissingBytesAreRefused(t *testing.T) {
	_, err := must(Compile([]byte(`{"const":"\ud8c0\udc00"}`))).Guide(Arrange(vocabulary), MaxHeld)
	if err == nil || !strings.Contains(err.Error(), `"\xf1"`) {
		t.Errorf("a constant that cannot be spelled gave %v", err)
	}
	stopped := vocabulary
	stopped.Stops = []int32{int32(slices.Index(spellings, "}"))}
	_, err = must(Compile([]byte(pets))).Guide(Arrange(stopped), MaxHeld)
	if err == nil || !strings.Contains(err.Error(), `"}"`) {
		t.Errorf("a brace that ends the text gave %v", err)
	}
}

func TestFootprint(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	for _, size := range []int{49_152, 262_145} {
		before := heap()
		tokens := Arrange(Vocabulary{Size: size, Append: func(dst []byte, id int32) []byte {
			if int(id) < len(spellings) {
				return append(dst, spellings[id]...)
			}
			return strconv.AppendInt(dst, int64(id)*997, 36)
		}})
		g := must(must(Compile([]byte(`{"type":"string","maxLength":9999}`))).Guide(tokens, MaxHeld))
		s := g.Next(g.Start(), []byte(`"`))
		for range 2 * MaxHeld {
			s = g.Next(s, []byte("a"))
		}
		if used, most := heap()-before, g.Footprint()+tokens.Footprint(); used > most || used < most*2/3 {
			t.Errorf("%d tokens take %d bytes, and the footprint is %d", size, used, most)
		}
	}
}
