package loader_test

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/sluice/sluice/loader"
)

func TestAnAdapterCountsAsKeptAllThatItsTableAllocates(t *testing.T) {
	const rank, tokens = 64, 1 << 16
	const table, all = 4 * rank * tokens, 4 * rank * (tokens + 1)
	const entry = `"base_model.model.table.lora_embedding_%s": {"dtype": "F32", "shape": [%d, %d], ` +
		`"data_offsets": [%d, %d]}`
	header := fmt.Sprintf("{"+entry+","+entry+"}", "A", rank, tokens, 0, table, "B", 1, rank, table, all)
	length := binary.LittleEndian.AppendUint64(nil, uint64(len(header)))
	dir := folder(t, "", map[string]string{
		"adapter_config.json":       fmt.Sprintf(`{"r": %d}`, rank),
		"adapter_model.safetensors": string(length) + header + strings.Repeat("\x00", all),
	})
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	adapter, err := loader.OpenAdapter(t.Context(), dir, loader.Options{})
	runtime.ReadMemStats(&after)
	check(t, err)
	if used, kept := int64(after.TotalAlloc-before.TotalAlloc), adapter.Parsed().Held; used < table || used > kept {
		t.Errorf("it allocated %d bytes for a table of %d, and counts %d", used, table, kept)
	}
	check(t, adapter.Close())
}
