package tokenizer

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"strconv"
	"unicode"
	"unicode/utf8"
)

const linesName = "vocab.txt"

// A format is one way to store a vocabulary.
type format int

const (
	idObject   format = iota // An object in tokenizer.json maps tokens to ids.
	scoredList               // A list in tokenizer.json has [token, score] in order of id.
	lines                    // Each line of vocab.txt is a token, in order of id.
	ranks                    // Each line of tiktoken.model is a token and its id.
)

// An entry is one token of a vocabulary. Its bytes last until the next is read.
type entry struct {
	token []byte
	id    int32
	score []byte // In a scoredList, this is the score as it is written.
}

// scanVocab makes one pass over the vocabulary.
func scanVocab(files fs.FS, f format, visit func(entry) error) error {
	if f == lines {
		return scanLines(files, visit)
	}
	if f == ranks {
		return scanRanks(files, visit)
	}
	return scanModel(files, "vocab", func(r *reader) error { return r.vocab(f, visit) })
}

func (r *reader) vocab(f format, visit func(entry) error) error {
	var e entry
	readPair := func() (value []byte, err error) {
		e.token, err = r.appendString(e.token[:0])
		if err != nil {
			return nil, err
		}
		return r.ReadValue()
	}
	if f == idObject {
		return r.each('{', func() error {
			value, err := readPair()
			if err != nil {
				return err
			}
			id, err := strconv.Atoi(string(value))
			if err != nil || id < 0 || id >= maxIDs {
				return fmt.Errorf("token %.40q has id %.20s, want an integer from 0 to %d", e.token, value, maxIDs-1)
			}
			e.id = int32(id)
			return visit(e)
		})
	}
	return r.each('[', func() error {
		id := e.id
		err := r.each('[', func() (err error) {
			e.score, err = readPair()
			if err == nil {
				err = visit(e)
			}
			e.id++
			return err
		})
		if err == nil && e.id != id+1 {
			err = fmt.Errorf("entry %d is not one token and its score", id)
		}
		return err
	})
}

func scanLines(files fs.FS, visit func(entry) error) error {
	return eachLine(files, linesName, func(number int32, line []byte) error {
		if !utf8.Valid(line) {
			return fmt.Errorf("line %d is not valid UTF-8", number+1)
		}
		return visit(entry{token: bytes.TrimRightFunc(line, unicode.IsSpace), id: number})
	})
}

// eachLine numbers the lines of a file from 0.
func eachLine(files fs.FS, name string, visit func(number int32, line []byte) error) error {
	f, err := files.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	in := bufio.NewScanner(f)
	for number := int32(0); in.Scan(); number++ {
		if err := visit(number, in.Bytes()); err != nil {
			return err
		}
	}
	if errors.Is(in.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("a line is longer than %d bytes", maxTokenBytes)
	}
	return in.Err()
}

// parseScore reads a JSON number. Unless exact, it rounds twice, as the reference's
// JSON reader does: the digits first, and then their quotient by a power of ten.
// The last bit decides between spellings whose scores have one sum.
func parseScore(number []byte, exact bool) (float64, error) {
	score, err := strconv.ParseFloat(string(number), 64)
	if err != nil {
		return 0, fmt.Errorf("score %.40s is not a number", number)
	}
	if exact {
		return score, nil
	}
	var digits uint64
	places := 0
	inFraction := false
	for i, c := range number {
		if c == 'e' || c == 'E' {
			exponent, _ := strconv.ParseInt(string(number[i+1:]), 10, 16) // A number that is too large saturates.
			places -= int(exponent)
			break
		}
		switch {
		case c == '.':
			inFraction = true
		case c == '-':
		case digits <= (math.MaxUint64-uint64(c-'0'))/10:
			digits = 10*digits + uint64(c-'0')
			if inFraction {
				places++
			}
		case !inFraction:
			places--
		}
	}
	if places <= 0 || places > 308 {
		return score, nil
	}
	return math.Copysign(float64(digits)/math.Pow10(places), score), nil
}
