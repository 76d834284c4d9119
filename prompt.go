package sluice

import "github.com/sluice/sluice/stages"

// A Prompt is what the model is fed for one row of a [Stream] or a [Stage].
type Prompt = stages.Prompt

// A Message is one turn of a conversation.
type Message = stages.Message

// Text returns the prompt that is just the text.
func Text(text string) Prompt { return stages.Text(text) }

// Skip returns the prompt of a row that the model is not to see. Its result keeps its place, with [ErrSkipped].
func Skip() Prompt { return stages.Skip() }

// Fail returns the prompt of a row that fails with err, and with the kind [ErrRejected].
func Fail(err error) Prompt { return stages.Fail(err) }

// A RowError says why one row has no output.
type RowError = stages.RowError

// These are the kinds of [RowError], which [stages.RowErrorKind] describes. Test for one with errors.Is.
const (
	ErrBadInput   = stages.ErrBadInput
	ErrBadPrompt  = stages.ErrBadPrompt
	ErrTooLong    = stages.ErrTooLong
	ErrOverBudget = stages.ErrOverBudget
	ErrNoResult   = stages.ErrNoResult
	ErrRejected   = stages.ErrRejected
	ErrSkipped    = stages.ErrSkipped
)
