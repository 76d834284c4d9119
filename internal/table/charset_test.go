package table

import (
	"errors"
	"testing"
)

// The bytes are those of Python's codecs.
func TestEncodings(t *testing.T) {
	for _, c := range []struct{ encoding, name, content, want string }{
		{"windows-1252", "a.csv", "text\ncaf\xe9 \x80\n", "café €"},
		{"latin1", "a.jsonl", "{\"text\":\"caf\xe9\"}", "café"},
		{"Shift_JIS", "a.jsonl", "{\"text\":\"\x95\x5c\"}", "表"},
		{"gbk", "a.csv", "text\n\xd6\xd0\xce\xc4", "中文"},
		{"utf-16le", "a.csv", "t\x00e\x00x\x00t\x00\n\x00\xe9\x00", "é"},
		{"latin1", "a.csv", "\uFEFFtext\né", "é"},
	} {
		r := mustOpen(t, Options{Encoding: c.encoding}, write(t, t.TempDir(), c.name, c.content))
		rows, err := drain(t, r)
		if got := show(r.Schema(), rows); got != `text / "`+c.want+`"` || err != nil {
			t.Errorf("%s: got %s, %v", c.encoding, got, err)
		}
	}
}

func TestWrongEncoding(t *testing.T) {
	path := write(t, t.TempDir(), "a.csv", "text\ncaf\xe9\n")
	for encoding, message := range map[string]string{
		"":          "not UTF-8",
		"utf8":      "not UTF-8",
		"shift_jis": "not shift_jis",
	} {
		rows, err := drain(t, mustOpen(t, Options{Encoding: encoding}, path))
		wantError(t, errors.Join(err, firstError(rows)), "line 2", message, "--encoding")
	}
	for message, o := range map[string]Options{
		`unknown --encoding "ebcdic"`:      {Encoding: "ebcdic"},
		`unknown --encoding "iso-2022-kr"`: {Encoding: "iso-2022-kr"},
		`unknown --input-format "xlsx"`:    {Format: "xlsx"},
	} {
		_, err := Open(t.Context(), []string{path}, o)
		wantError(t, err, message)
	}
}
