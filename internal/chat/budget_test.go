package chat

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
)

func TestRunaways(t *testing.T) {
	if testing.Short() {
		t.Skip("one goroutine, and slow under the race detector")
	}
	doubling := func(start, step string) string {
		return "{% set n = namespace(v=" + start + ") %}" +
			"{% for i in range(90) %}{% set n.v = " + step + " %}{% endfor %}{{ n.v }}"
	}
	forever := func(setUp, body string) string {
		return setUp + "{% set r = range(9999) %}{% set n = namespace(v=0) %}" +
			"{% for i in r %}{% for j in r %}" + body + "{% endfor %}{% endfor %}"
	}
	recursive := func(body string) string { return "{% macro m() %}" + body + "{% endmacro %}{{ m() }}" }
	nested := func(opener, body, closer string) string {
		return strings.Repeat(opener, 90) + body + strings.Repeat(closer, 90)
	}
	numbered := func(format string, n int) string {
		var out strings.Builder
		for i := range n {
			fmt.Fprintf(&out, format, i)
		}
		return out.String()
	}
	const long, many = "{% set s = 'a' * 2000000 %}", "{% set l = range(99999) | list %}"
	const closure = "{% macro k() %}{% endmacro %}{% set n.v = k %}"
	variables := numbered("{%% set a%d = 1 %%}", 2000)
	longFilter := "{% filter trim" + strings.Repeat("|trim", 190) + " %}"
	runaways := map[string]string{
		recursive("{{ m() }}"): "nested",
		recursive("{{ m()" + strings.Repeat(" ~ 1", 190) + " }}"):     "nested",
		recursive(nested(longFilter, "{{ m() }}", "{% endfilter %}")): "nested",
		doubling("[]", "[[n.v]]"):                                     "nested",
		"{{ range(9000000000) }}":                                     "range",
		"{{ " + strings.Repeat("(", 1e3) + " }}":                      "nested",
		strings.Repeat("{% if 1 %}", 1e3):                             "nested",
		"{{ 1" + strings.Repeat("+1", 1e4) + " }}":                    "too long",
		"{{ " + nested("(", "1", strings.Repeat("+1", 9)+")") + " }}": "too long",
		"{{ " + strings.Repeat("a", maxNameBytes+1) + " }}":           "longer",
		"{% set a" + numbered(",a%d", 1e4) + " = 1 %}":                "names",
		"{% macro m(a" + numbered(",a%d", 1e4) + ") %}":               "names",
		strings.Repeat("a", maxSourceBytes+1):                         "at most",
		strings.Repeat("{{a}}", maxSourceBytes/5):                     "at most",
		long + "{{ raise_exception(s) }}":                             "aaa",
		long + "{{ q[s] }}":                                           "undefined",
	}
	for _, source := range []string{
		"{{ 'a' * 9000000000 }}",
		doubling("'a'", "n.v + n.v"),
		doubling("[]", "[n.v, n.v]"),
		doubling("[1]", "n.v + n.v"),
		doubling("'\"'", "n.v | tojson"),
		doubling("'aa'", "n.v.replace('', n.v)"),
		doubling("'aa'", "n.v.join(n.v)"),
		doubling("'a\\na'", "n.v | indent(n.v)"),
		doubling("'%A'", "strftime_now(n.v) | replace('a', '%A%A')"),
		doubling("'{0}{0}'", "n.v.format(n.v)"),
		doubling("'&'", "(n.v ~ n.v) + '' | safe"),
		"{% macro m(n) %}{% if n %}{% set a = m(n - 1) %}{% set b = m(n - 1) %}{% endif %}{% endmacro %}{{ m(60) }}",
		long + "{{ (s * 3) | list }}",
		long + "{{ (s * 3).split('a') }}",
		long + "{{ (s * 3)[::-1] }}",
		long + "{{ s.strip('b' * 2000000 + 'a') }}",
		long + "{{ ([s] + [s + 'b'] + [s + 'c']) | unique | list | tojson(indent=s) }}",
		many + "{{ l | unique }}",
		forever("", ""),
		forever("", strings.Repeat("{% set a = b %}", 5000)),
		forever("", "{% for k in r if "+strings.Repeat("a or ", 150)+"a %}{% endfor %}"),
		forever("", nested("{% for k in [1] %}", strings.Repeat("{% if a or a %}{% endif %}", 500), "{% endfor %}")),
		forever("", "{% if not i and not j %}"+variables+"{% endif %}"),
		forever("", "{% if 0"+numbered("<%d.5", 9000)+" %}{% endif %}"),
		forever("", "{% for k in r if true %}{% set n.v = [n.v, loop] %}{% break %}{% endfor %}"),
		forever("", "{% set n.v = {'a': n.v} %}"),
		forever("", "{% set n.v = (n.v, 'a'.strip) %}"),
		forever("{% macro m(v) %}"+variables+closure+"{% endmacro %}", "{{ m(n.v) }}"),
		forever(long, "{{ s }}"),
		forever(long+"{% set z = s + '' %}", "{% set a = s == z %}"),
		forever(long, "{% set a = s | length %}"),
		forever(long, "{% set a = s.count('a') %}"),
		forever(long, "{% set a = 'ab' in s %}"),
		forever(long, "{% set a = {s: 1} %}"),
		forever(long+"{% set z = s.replace('a', ' ') %}", "{% set a = z.split() %}"),
		forever("{% set z = ' ' * 2000000 %}", "{% set a = z.strip() %}"),
		forever(many, "{% set n.v = [n.v, l | reverse] %}"),
		forever(many, "{% set a = l | sort %}"),
		forever(many, "{% set a = l | max %}"),
		forever(many, "{% set a = l < l %}"),
		forever(long, "{% set a = s | float %}"),
		forever(long, "{% set a = s.format() %}"),
		forever(many, "{% set a = -1 in l %}"),
	} {
		runaways[source] = "looping"
	}
	for source, want := range runaways {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := render(source, nil)
		runtime.ReadMemStats(&after)
		got := fmt.Sprint(err)
		if !strings.Contains(got, want) || !strings.Contains(got, "chat_template.jinja") || len(got) > 2000 {
			t.Errorf("%.200s: got %.200v, want %q and the file's name", source, err, want)
		}
		// This counts garbage too, so it bounds the time as well.
		if used := after.TotalAlloc - before.TotalAlloc; used > 160<<20 {
			t.Errorf("%.200s: allocated %d MiB", source, used>>20)
		}
	}
}
