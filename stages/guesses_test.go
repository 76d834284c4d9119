package stages

import (
	"os"
	"testing"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/tokenizer"
)

func TestASampleFollowsOnlyIfItIsTheOneAskedFor(t *testing.T) {
	asked := func() device.Sample {
		return device.Sample{Position: 2, Mask: []uint64{6}, Adjustments: []device.Adjustment{{Token: 1, Penalty: 2}}}
	}
	for name, c := range map[string]struct {
		guess  int32
		change func(*device.Sample)
		want   bool
	}{
		"the same":            {8, func(s *device.Sample) { s.Adjustments[0].Original = 3 }, true},
		"another token":       {9, func(*device.Sample) {}, false},
		"after a wrong guess": {8, func(s *device.Sample) { s.Position++ }, false},
		"another mask":        {8, func(s *device.Sample) { s.Mask[0] = 7 }, false},
		"another penalty":     {8, func(s *device.Sample) { s.Adjustments[0].Penalty = 1 }, false},
	} {
		sample := asked()
		c.change(&sample)
		if got := follows(&Sequence{Tokens: []int32{7, 8}, Sample: asked()}, c.guess, &sample); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestOnlyTheStartOfAWordIsRespelled(t *testing.T) {
	tok, err := tokenizer.Load(os.DirFS("../testdata/models/gqa"))
	if err != nil {
		t.Fatal(err)
	}
	for before, want := range map[string]string{`"`: " t", "a": ""} {
		ids, _ := tok.Encode(nil, before, nil, 0)
		ids, _ = tok.Encode(ids, "t", nil, 0)
		got := ""
		if token := respell(tok, ids); token != 0 {
			got = string(tok.AppendToken(nil, token))
		}
		if got != want {
			t.Errorf("after %q, got %q, want %q", before, got, want)
		}
	}
}
