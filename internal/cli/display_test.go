package cli

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice"
)

func TestPlainLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		d := &Display{out: &out}
		d.download("config.json", 0, 700)
		d.download("model.safetensors", 2<<20, 256<<20)
		d.download("model.safetensors", 4<<20, 256<<20)
		start := time.Now()
		for _, rows := range []int64{0, 1, 2, 500, 1000, 1500, 2000} {
			d.Rows(sluice.Progress{
				Rows: rows, Total: 2000, RowErrors: rows / 100, Tokens: 30000,
				Elapsed: time.Since(start), Left: time.Duration(rows/1000) * 20 * time.Second,
			})
			time.Sleep(lineInterval / 2)
		}
		const want = `sluice: downloading model.safetensors: 2.0 MiB of 256.0 MiB
sluice: 2 of 2,000 rows, 3,000 tokens/s
sluice: 1,000 of 2,000 rows, 1,500 tokens/s, 20s left, 10 failed
`
		if out.String() != want {
			t.Errorf("got\n%swant\n%s", &out, want)
		}
	})
}
