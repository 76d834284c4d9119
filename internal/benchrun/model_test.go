package benchrun

import (
	"path/filepath"
	"testing"

	"github.com/sluice/sluice/loader"
)

func TestAPassReadsNoTableAndOnlyRoutedExperts(t *testing.T) {
	for name, want := range map[string]struct {
		values, width int64 // A value has so many bytes.
		main          loader.Type
	}{
		"models/gqa":         {3*72*(2*72+2*24+3*136) + 523*72, 2, loader.BF16},
		"models/untied":      {2*40*(4*40+3*77) + 301*40, 2, loader.F16},
		"families/bert":      {2 * 40 * (4*40 + 2*52), 4, loader.F32},
		"families/mixtral":   {2*40*(2*40+2*20+5+2*3*52) + 131*40, 2, loader.BF16},
		"families/qwen3-moe": {3*40*(2*56+2*28) + 3*40*52 + 2*40*(6+3*3*20) + 131*40, 2, loader.BF16},
	} {
		m, err := Open(t.Context(), filepath.Join("../../testdata", name))
		if err != nil {
			t.Fatal(err)
		}
		if m.PassValues != want.values || m.PassBytes != want.values*want.width || m.MainType != want.main {
			t.Errorf("%s is mostly %s, and a pass reads %d values in %d bytes; want %+v",
				name, m.MainType, m.PassValues, m.PassBytes, want)
		}
		if err := m.Close(); err != nil {
			t.Error(err)
		}
	}
}

func TestBudget(t *testing.T) {
	const refused = -1
	for text, want := range map[string]int64{
		"auto": 0, "1/4": 250, "3/2": 1500, "2MiB": 2 << 20,
		"0": refused, "0/0": refused, "1/0": refused, "-1/4": refused,
		"1/4MiB": refused, "0.25": refused, "lots": refused,
	} {
		got, err := (&Model{Bytes: 1000}).Budget("--memory", text)
		if (err != nil) != (want == refused) || err == nil && got != want {
			t.Errorf("%s is %d: %v", text, got, err)
		}
	}
}
