package benchrun

import (
	"path/filepath"
	"testing"

	"github.com/sluice/sluice/loader"
)

func TestAPassReadsNoTableAndOnlyRoutedExperts(t *testing.T) {
	for name, want := range map[string]struct {
		unread int64 // This is in bytes.
		main   loader.Type
	}{
		"models/gqa":         {0, loader.BF16},
		"models/untied":      {2 * 301 * 40, loader.F16},
		"families/bert":      {4 * (131 + 192 + 2) * 40, loader.F32},
		"families/mixtral":   {2 * (131*40 + 2*(5-2)*3*40*52), loader.BF16},
		"families/qwen3-moe": {2 * (131*40 + 2*(6-3)*3*40*20), loader.BF16},
		"gguf/mixtral.gguf":  {2 * (480*32 + 2*(4-2)*3*32*32), loader.F16},
	} {
		m, err := Open(t.Context(), filepath.Join("../../testdata", name))
		if err != nil {
			t.Fatal(err)
		}
		if unread := m.Bytes - m.PassBytes; unread != want.unread || m.MainType != want.main {
			t.Errorf("%s is mostly %s, and a pass leaves %d bytes unread; want %+v", name, m.MainType, unread, want)
		}
		if err := m.Close(); err != nil {
			t.Error(err)
		}
	}
}
