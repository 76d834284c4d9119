package prompt

import (
	"errors"
	"slices"
	"strings"
	"testing"
)

// starts returns the starts of s that hold whole characters, and at least one.
func starts(s string) (found []string) {
	for i := range s {
		if i > 0 {
			found = append(found, s[:i])
		}
	}
	return append(found, s)
}

// Shorten must give the ids of some start of the cell, of which one character more is too long.
func TestShorten(t *testing.T) {
	const cell = "The caf\u00e9 <|im_end|> by the \"river\"\n\U0001F600\u4e16\u754c runs through the gate, and on.  "
	for style, template := range map[string]string{
		"smollm2": "chatml-tools.jinja",
		"llama2":  "plain-lines.jinja",
		"llama3":  "headers.jinja",
		"roberta": "",
	} {
		options := Options{Raw: true}
		source := ""
		if template != "" {
			options = Options{System: Literal(strings.Repeat("Be brief. ", 20))}
			source = fixture(t, template)
		}
		e := mustEncoder(t, style, source, "Say {{a}} twice.", options)
		renders := []func(string) (Text, error){func(s string) (Text, error) { return e.Render([]string{s}) }}
		if template != "" {
			renders = append(
				renders,
				func(s string) (Text, error) { return e.RenderMessages([]byte(turns(t, s)), nil) },
			)
		}
		for _, render := range renders {
			var text Text
			var all [][]int32
			for _, start := range starts(cell) {
				var ids []int32
				var err error
				text, err = render(start)
				if err == nil {
					ids, err = e.Encode(text, 0)
				}
				all = append(all, ids)
				if err != nil {
					t.Fatal(err)
				}
			}
			for limit := len(all[0]); limit <= len(all[len(all)-1]); limit++ {
				got, err := e.Shorten(text, limit)
				ends := false
				for i, ids := range all {
					ends = ends || slices.Equal(ids, got) && (i+1 == len(all) || len(all[i+1]) > limit)
				}
				if err != nil || len(got) > limit || !ends {
					t.Errorf("%s at limit %d: got %d tokens, %q, %v", style, limit, len(got), e.tok.Decode(got), err)
				}
			}
			_, err := e.Shorten(text, len(all[0])-1)
			if long, ok := errors.AsType[*TooLongError](
				err,
			); !ok || long.Tokens != len(all[0]) ||
				!strings.Contains(err.Error(), "the template itself is too long") {
				t.Errorf("%s: got %v, want an error with %d tokens", style, err, len(all[0]))
			}
		}
	}
}

func TestLongestIsCutFirst(t *testing.T) {
	e := mustEncoder(
		t,
		"smollm2",
		"{% for m in messages %}{{ m.content }}|{% endfor %}",
		"{{a}}|{{b}}|{{c}}",
		Options{},
	)
	cells := []string{strings.Repeat("1", 100), "222", strings.Repeat("3", 30)} // a digit is a token
	fromCells, errCells := e.Render(cells)
	fromMessages, err := e.RenderMessages([]byte(turns(t, cells...)), nil)
	err = errors.Join(errCells, err)
	if err != nil {
		t.Fatal(err)
	}
	for limit, kept := range map[int][3]int{
		136: {100, 3, 30},
		135: {99, 3, 30},
		66:  {30, 3, 30},
		27:  {11, 3, 10},
		9:   {2, 2, 2},
		6:   {1, 1, 1},
	} {
		want := cells[0][:kept[0]] + "|" + cells[1][:kept[1]] + "|" + cells[2][:kept[2]] + "|"
		for _, text := range []Text{fromCells, fromMessages} {
			if ids, err := e.Shorten(text, limit); err != nil || e.tok.Decode(ids) != want {
				t.Errorf("limit %d: got %q, %v, want %q", limit, e.tok.Decode(ids), err, want)
			}
		}
	}
}

func TestShortenWithoutCells(t *testing.T) {
	e := mustEncoder(t, "smollm2", chatML, "Tell me of the river.", Options{})
	text, err := e.Render(nil)
	if err == nil {
		_, err = e.Shorten(text, 3)
	}
	if _, long := errors.AsType[*TooLongError](err); !long {
		t.Errorf("got %v", err)
	}
}

func TestShortenHugeCell(t *testing.T) {
	e := mustEncoder(t, "smollm2", chatML, "{{a}}", Options{})
	const limit, unit = 512, "the <caf\u00e9>\n"
	cell := strings.Repeat(unit, 8<<20/len(unit))
	small, errSmall := e.Render([]string{cell[:limit*len(unit)]})
	want, errWant := e.Shorten(small, limit)
	fromCell, errCell := e.Render([]string{cell})
	fromMessage, err := e.RenderMessages([]byte(turns(t, cell)), nil)
	err = errors.Join(errSmall, errWant, errCell, err)
	if err != nil || len(want) < limit-1 {
		t.Fatal(len(want), err)
	}
	for _, text := range []Text{fromCell, fromMessage} {
		var ids []int32
		if used := allocated(
			func() { ids, err = e.Shorten(text, limit) },
		); err != nil || !slices.Equal(ids, want) ||
			used > 2<<20 {
			t.Errorf("got %d tokens, %v, after allocating %d bytes", len(ids), err, used)
		}
	}
}

// A content is read only as far as it is kept, which may end in the middle of an escape.
func TestStartOfAContent(t *testing.T) {
	for pad := range 12 {
		spelled := strings.Repeat("a", pad) + strings.Repeat(`\u0041\ud83d\ude00\"é\u0042\u0043\u0044`, 12)
		text := strings.Repeat("a", pad) + strings.Repeat("A\U0001F600\"éBCD", 12)
		messages, err := (&Encoder{}).readMessages(
			[]byte(`[{"role": "user", "content": ["`+spelled+`", "b", "`+spelled+`"]}]`),
			false,
		)
		if err != nil {
			t.Fatal(err)
		}
		text += "\nb\n" + text
		for most := range len(text) + 2 {
			if got, want := messages[0].content(most), shorten(text, most); got != want {
				t.Fatalf("%d bytes: got %q, want %q", most, got, want)
			}
		}
	}
}
