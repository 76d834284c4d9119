package execute_test

import (
	"runtime"
	"strings"
	"testing"

	"github.com/sluice/sluice/execute"
)

func TestGreedyStepsAreStopped(t *testing.T) {
	const (
		value, handled = "more than 1 MiB", "more than 32 MiB"
		shared         = "a = (0,)\nfor i in range(64): a = (a, a)\n" // 2⁶⁴ leaves, in a few kilobytes
		long           = "a = [0] * 60000\n"
	)
	c := openModel(t, "gqa")
	for code, cause := range map[string]string{
		"'x' * (1 << 29)":                                 value,
		"(1 << 29) * [0]":                                 value,
		"a = [0]\na *= 1 << 29":                           value,
		"a = 'x'\nfor i in range(99): a += a":             "64 KiB",
		"a = [0]\nfor i in range(99): a += a":             value,
		"a = [0]\nfor i in range(99): a.extend(a)":        value,
		"a = 3\nfor i in range(99): a *= a":               "1024 bits",
		"int('9' * 999999)":                               "64 KiB",
		"int('9' * 9999)":                                 "1024 bits",
		"('x' * 60000).replace('x', 'y' * 60000)":         value,
		"getattr('x' * 60000, 'join')(['y'] * 60000)":     value,
		"max([['y'] * 60000], key=('x' * 60000).join)":    value,
		"('{a}' * 20000).format(a='y' * 60000)":           value,
		"('%(a)s' * 10000) % {'a': 'y' * 60000}":          value,
		"range(-(1 << 62), 1 << 62)":                      value,
		"a = []\na.append(a)\nstr(a)":                     "holds itself",
		shared + "str(a)":                                 value,
		shared + "{a: 1}":                                 value,
		shared + "config[a]":                              value,
		shared + "a == a":                                 value,
		shared + "sorted([1, 2], key=lambda i: a)":        value,
		shared + "def f(i): return a\nmax(1, 2, key=f)":   value,
		long + "[a[:] for i in range(9999)]":              handled,
		long + "[1 in a for i in range(9999)]":            handled,
		long + "[(lambda *b: 0)(*a) for i in range(999)]": handled,
		"[[{}, {}, {}, {}] for i in range(60000)]":        handled,
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := compileError(t, c, body(strings.Split(code, "\n")...))
		runtime.ReadMemStats(&after)
		e := as[*execute.GraphError](t, err)
		// Garbage counts too, so this is far above the peak.
		if used := after.TotalAlloc - before.TotalAlloc; e.Position.File != "my.star" || e.Position.Line < 4 ||
			!strings.Contains(e.Error(), cause) ||
			used > 320<<20 {
			t.Errorf("%q: got %v after %d MiB, want %q", code, e, used>>20, cause)
		}
	}
	for code, message := range map[string]string{
		"1" + strings.Repeat("+1", 9999):          "nested more than",
		strings.Repeat("#", execute.MaxStepBytes): "limit of 64 KiB",
	} {
		mentions(t, as[*execute.ParseError](t, compileError(t, c, body(code))).Error(), "my.star:", message)
	}
}

func TestTheQuotaKeepsTheLanguage(t *testing.T) {
	c := openModel(t, "gqa")
	for _, test := range []struct{ code, want string }{
		{
			"r = [7 + 2, 7 - 2, 7 * 2, 7 / 2, 7 // 2, 7 % 2, 7 & 2, 7 | 8, 7 ^ 2, 7 << 2, 7 >> 2, -7]",
			"[9, 5, 14, 3.5, 3, 1, 2, 15, 5, 28, 1, -7]",
		},
		{
			"r = [1 < 2, 1 > 2, 1 <= 1, 1 >= 2, 1 == 1.0, 1 != 1, 1 in [1], 'a' not in {'a': 1}]",
			"[True, False, True, False, True, False, True, False]",
		},
		{"r = 7; r += 2; r -= 1; r *= 4; r //= 3; r %= 6; r |= 3; r &= 6; r ^= 3; r <<= 2; r >>= 1; r /= 4", "2.5"},
		{"r = [1]; alias = r; alias += (2,); alias = alias + [3]", "[1, 2]"},
		{"r = {1: 2}; alias = r; alias |= {3: 4}", "{1: 2, 3: 4}"},
		{"r = [0, 0]; keys = [0, 1]; r[keys.pop()] += 5; r += keys", "[0, 5, 0]"},
		{"r = [0 and fail(), 1 or fail(), x == None, None != x, x.width]", "[0, 1, False, True, 72]"},
		{
			"r = (lambda a, b=2, *c, **d: (a, b, c, d))(e=5, *[1, 3, 4][:], **{'f': 6})",
			`(1, 3, (4,), {"e": 5, "f": 6})`,
		},
		{
			"r = {k: '%s.%d' % (k, len(k)) for k in sorted('bb a'.split(' '), key=len)}",
			`{"a": "a.1", "bb": "bb.2"}`,
		},
	} {
		got := as[*execute.NotYetError](t, compileError(t, c, body(test.code, "not_yet(str(r))"))).Feature
		if got != test.want {
			t.Errorf("%s: got %s, want %s", test.code, got, test.want)
		}
	}
}

// The largest real Llama has 126 layers.
func TestLimitsLeaveRoomForAThousandLayers(t *testing.T) {
	err := compileError(t, withConfig(t, "num_hidden_layers", 1000), nil)
	carries(t, err, &execute.UnboundError{Name: "model.layers.3.input_layernorm.weight"})
}
