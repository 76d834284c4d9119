// Package excerpt keeps the text of a user's cells apart from the rest of a row's error.
//
// A row's error goes to the output's error column, and also to places that must
// hold no cell: standard error, logs, reports and Temporal's server. So a message
// has no text from a cell, except in an excerpt at its end, which [Add] puts there
// and [Remove] takes off. The mark is in the text itself, because errors are stored.
package excerpt

import (
	"fmt"
	"strings"
)

// maxBytes bounds the text in an excerpt.
const maxBytes = 500

const mark = "; it reads "

// storedMarks also has those that begin an excerpt in a journal or receipt of job record version 1.
var storedMarks = []string{mark, "; the first is ", "; the cells left over read "}

// Add ends an error's message with text that is, or may contain, part of a cell.
// Whatever wraps the result must put its own words first.
func Add[T string | []byte](err error, text T) error {
	if len(text) > maxBytes {
		return fmt.Errorf("%w%s%q and %d more bytes", err, mark, text[:maxBytes], len(text)-maxBytes)
	}
	return fmt.Errorf("%w%s%q", err, mark, text)
}

// Remove returns a message without its excerpt.
func Remove(message string) string {
	for _, mark := range storedMarks {
		message, _, _ = strings.Cut(message, mark+`"`)
	}
	return message
}
