package openai

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sluice/sluice/internal/excerpt"
)

// The errors in this file read on from the name of the value. They do not quote
// it, since a line's text may be only in an excerpt.

// maxShown is how many bytes of a name or value an excerpt shows.
const maxShown = 60

func absent(v jsontext.Value) bool { return len(v) == 0 || string(v) == "null" }

// wellFormed also refuses what JSON leaves open to two readings: a repeated
// key at any depth, and text that is not Unicode.
func wellFormed(v jsontext.Value) error {
	d := jsontext.NewDecoder(bytes.NewBuffer(v))
	err := d.SkipValue()
	if err == nil {
		_, err = d.ReadToken()
		if errors.Is(err, io.EOF) {
			return nil
		}
		return errors.New("is not valid JSON: text follows its end")
	}
	var syntax *jsontext.SyntacticError
	if !errors.As(err, &syntax) {
		return errors.New("is not valid JSON")
	}
	key := clip(strings.TrimPrefix(string(syntax.JSONPointer), "/"))
	if errors.Is(err, jsontext.ErrDuplicateName) {
		return excerpt.Add(errors.New("has a key twice"), key)
	}
	return excerpt.Add(errors.New("is not valid JSON"), key+": "+syntax.Err.Error())
}

// members yields the fields of a well-formed object.
func members(object jsontext.Value) iter.Seq2[string, jsontext.Value] {
	return func(yield func(string, jsontext.Value) bool) {
		name := ""
		named := false
		for v := range children(object) {
			named = !named
			if named {
				name, _ = text(v) // A well-formed name is a string.
			} else if !yield(name, v) {
				return
			}
		}
	}
}

// elements yields the elements of a well-formed value, or nothing if it is not an array.
func elements(v jsontext.Value) iter.Seq[jsontext.Value] {
	if v.Kind() != '[' {
		v = nil
	}
	return children(v)
}

// children yields parts of v, and so takes no memory for a list of millions.
func children(v jsontext.Value) iter.Seq[jsontext.Value] {
	return func(yield func(jsontext.Value) bool) {
		d := jsontext.NewDecoder(bytes.NewBuffer(v), jsontext.AllowDuplicateNames(true))
		if _, err := d.ReadToken(); err != nil {
			return
		}
		for d.PeekKind() != ']' && d.PeekKind() != '}' {
			child, err := d.ReadValue()
			end := int(d.InputOffset())
			if err != nil || !yield(v[end-len(child):end]) {
				return
			}
		}
	}
}

func text(v jsontext.Value) (s string, err error) {
	if v.Kind() != '"' || json.Unmarshal(v, &s) != nil {
		return "", want("a string")
	}
	return s, nil
}

func boolean(v jsontext.Value) (bool, error) {
	if v.Kind() != 't' && v.Kind() != 'f' {
		return false, want("true or false")
	}
	return v.Kind() == 't', nil
}

func number(v jsontext.Value) (f float64, ok bool) {
	if v.Kind() != '0' {
		return 0, false
	}
	f, err := strconv.ParseFloat(string(v), 64)
	return f, err == nil
}

// integer takes 16.0 for 16, since pandas writes a column with gaps that way,
// but only where a float64 tells neighbouring integers apart.
func integer(v jsontext.Value, least, most int64) (int64, error) {
	n, err := strconv.ParseInt(string(v), 10, 64)
	ok := err == nil
	if !ok {
		f, isNumber := number(v)
		n = int64(f)
		ok = isNumber && f == math.Trunc(f) && math.Abs(f) < 1<<53
	}
	if !ok || n < least || n > most {
		return 0, want(fmt.Sprintf("an integer from %d to %d", least, most))
	}
	return n, nil
}

func want(what string) error { return errors.New("must be " + what) }

func show(v jsontext.Value) string { return clip(string(v[:min(len(v), maxShown+1)])) }

// clip keeps an error short however long the line is.
func clip(s string) string {
	if len(s) > maxShown {
		return strings.ToValidUTF8(s[:maxShown], "") + "…"
	}
	return strings.ToValidUTF8(s, "\uFFFD")
}
