package dtype

import (
	"strings"
	"testing"
)

func TestCheckSize(t *testing.T) {
	for _, c := range []struct {
		t     Type
		shape []int
		size  int64
		want  string
	}{
		{F32, nil, 4, ""},
		{BF16, []int{3, 5}, 30, ""},
		{F16, []int{0, 5}, 0, ""},
		{Q4K, []int{2, 512}, 576, ""},
		{"F4", []int{2, 3}, 3, ""},
		{"NEW", []int{2}, 7, ""},
		{F16, []int{0, 5}, 2, "takes 0 bytes, but 2 are stored"},
		{Q80, []int{1, 32}, 64, "takes 34 bytes, but 64 are stored"},
		{Q80, []int{2, 16}, 34, "rows of 16 values are not whole Q8_0 blocks of 32"},
		{Int4, []int{2, 3}, 3, "rows of 3 values are not whole I4 blocks of 2"},
		{"F4", []int{3}, 2, "does not fill whole bytes"},
		{"NEW", []int{-1}, 0, "impossible"},
		{F32, []int{1 << 30, 1 << 30, 1 << 30}, 0, "impossible"},
	} {
		err := CheckSize(c.t, c.shape, c.size)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s %v in %d bytes: got %v, want %q", c.t, c.shape, c.size, err, c.want)
		}
	}
}
