package parsecost_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/parsecost"
)

func TestJSONBoundsWhatADecodedDocumentKeeps(t *testing.T) {
	const n = 20_000
	list := func(item string) string { return "[" + strings.Repeat(item+",", n) + item + "]" }
	var members strings.Builder
	for i := range n {
		fmt.Fprintf(&members, `"%d":"a",`, i)
	}
	for _, text := range []string{
		list(`0`), list(`"a"`), list(`[]`), list(`[0]`), list(`{}`), list(`{"a":0}`), list(`{"a":{"a":[0]}}`),
		"{" + members.String() + `"":0}`, `"` + strings.Repeat("\xff", 20*n) + `"`,
	} {
		var before, after runtime.MemStats
		var value any
		runtime.GC()
		runtime.ReadMemStats(&before)
		if err := json.Unmarshal([]byte(text), &value); err != nil {
			t.Fatal(err)
		}
		runtime.GC()
		runtime.ReadMemStats(&after)
		runtime.KeepAlive(value)
		if kept, bound := int64(after.HeapAlloc-before.HeapAlloc), parsecost.JSON([]byte(text)); kept > bound {
			t.Errorf("%.20q keeps %d bytes, and is counted as %d", text, kept, bound)
		}
	}
}

func TestAReadStopsAtTheLimit(t *testing.T) {
	text := strings.Repeat("0,", 1<<20)
	counter := parsecost.Counter{Limit: parsecost.JSON([]byte(text))}
	end := counter.Scope()
	if _, err := io.ReadAll(counter.Reader(strings.NewReader(text))); err != nil {
		t.Fatal(err)
	}
	end()
	if counter.Held != 0 || counter.Peak != counter.Limit {
		t.Fatalf("after its scope, the counter is %+v", counter)
	}

	counter.Limit /= 2
	n, err := io.ReadFull(counter.Reader(strings.NewReader(text)), make([]byte, len(text)))
	if !errors.Is(err, parsecost.ErrOverBudget) || n > len(text)/2 {
		t.Errorf("with room for half, it read %d bytes of %d, and gave %v", n, len(text), err)
	}
}
