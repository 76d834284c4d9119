package prompt

import (
	"errors"
	"fmt"
	"math"
	"unicode/utf8"
)

// caps gives the most bytes that are kept of each cell of a row.
type caps func(cell int) int

func whole(int) int { return math.MaxInt }

func least(int) int { return 0 }

// shorten keeps the characters of s that fit in most bytes, and always the first,
// since some chat templates refuse an empty message.
func shorten(s string, most int) string {
	if len(s) <= most {
		return s
	}
	for most > 0 && !utf8.RuneStart(s[most]) {
		most--
	}
	_, first := utf8.DecodeRuneInString(s)
	return s[:max(most, first)]
}

// Shorten returns the ids of a Text with as little cut off the ends of its cells
// as makes them fit the limit. The cells of a list of messages are their contents.
// All are capped at one length, so the longest is cut first.
//
// If the first character of each cell is already too much, the error wraps a
// [*TooLongError].
func (e *Encoder) Shorten(text Text, limit int) ([]int32, error) {
	if text.row == nil {
		return e.Encode(text, limit)
	}
	tooLong := func(err error) bool {
		_, is := errors.AsType[*TooLongError](err)
		return is
	}
	// One past the limit would not do: the BOS that is dropped has been counted.
	const past = 2
	// That the whole does not fit is what ends the search below.
	if ids, err := e.encodeRow(text.row, whole, limit, past); !tooLong(err) {
		return ids, err
	}
	// The bytes are dealt to the cells in turn, so one more changes one cell.
	n := text.row.count()
	dealt := func(bytes int) caps { return func(cell int) int { return (bytes + n - 1 - cell) / n } }
	best, err := e.encodeRow(text.row, dealt(0), limit, countPast)
	if tooLong(err) {
		return nil, fmt.Errorf("the template itself is too long: with one character of each cell, %w", err)
	}
	if err != nil {
		return nil, err
	}
	// The search doubles from below until it overshoots, so that no try is much
	// longer than the answer.
	for fits, over := 0, math.MaxInt; over-fits > 1; {
		try := fits + min(max(fits, limit), (over-fits)/2)
		switch ids, err := e.encodeRow(text.row, dealt(try), limit, past); {
		case err == nil:
			fits = try
			best = ids
		case tooLong(err):
			over = try
		default:
			return nil, fmt.Errorf("once shortened: %w", err)
		}
	}
	return best, nil
}
