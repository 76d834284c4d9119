package tokenizer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sluice/sluice/internal/parsecost"
)

// reader walks tokenizer.json without holding it or allocating per entry.
type reader struct {
	*jsontext.Decoder
	file io.Reader
	read int64

	parsed   *parsecost.Counter
	mostHeld int64 // The decoder's buffer has had this many bytes at once.
}

// Read feeds the decoder, which holds each string or value that it is asked for whole.
func (r *reader) Read(p []byte) (int, error) {
	held := r.read - r.InputOffset()
	if err := r.parsed.Take(parsecost.Text(max(held-r.mostHeld, 0))); err != nil {
		return 0, err
	}
	r.mostHeld = max(r.mostHeld, held)
	room := maxValueBytes - held
	if room <= 0 {
		return 0, fmt.Errorf("a value is over the limit of %d MiB", maxValueBytes>>20)
	}
	n, err := r.file.Read(p[:min(int64(len(p)), room)])
	r.read += int64(n)
	return n, err
}

// scan makes one pass over tokenizer.json. member must consume each value.
func scan(files fs.FS, parsed *parsecost.Counter, member func(r *reader, key string) error) error {
	f, err := files.Open(fileName)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	// To reject duplicate names, the decoder would keep a copy of the vocabulary.
	r := &reader{file: f, parsed: parsed}
	r.Decoder = jsontext.NewDecoder(r, jsontext.AllowDuplicateNames(true))
	return r.object(func(key string) error { return member(r, key) })
}

// scanModel makes one pass to read one member of the model.
func scanModel(files fs.FS, name string, read func(*reader) error) error {
	done := errors.New("done")
	err := scan(files, nil, func(r *reader, key string) error {
		if key != "model" {
			return r.SkipValue()
		}
		return r.object(func(key string) error {
			if key != name {
				return r.SkipValue()
			}
			if err := read(r); err != nil {
				return err
			}
			return done
		})
	})
	if errors.Is(err, done) {
		return nil
	}
	return err
}

// each calls element until the object or array that opens next is used up.
func (r *reader) each(open jsontext.Kind, element func() error) error {
	token, err := r.ReadToken()
	if err != nil {
		return err
	}
	if token.Kind() != open {
		return fmt.Errorf("found %v before byte %d, want %v", token.Kind(), r.InputOffset(), open)
	}
	for next := r.PeekKind(); next != ']' && next != '}'; next = r.PeekKind() {
		if err := element(); err != nil {
			return err
		}
	}
	_, err = r.ReadToken()
	return err
}

func (r *reader) object(member func(key string) error) error {
	members := 0
	return r.each('{', func() error {
		members++
		if members > maxMembers {
			return fmt.Errorf("more than %d members", maxMembers)
		}
		key, err := r.appendString(nil)
		if err != nil {
			return err
		}
		if err := member(string(key)); err != nil {
			return fmt.Errorf("%.40s: %w", key, err)
		}
		return nil
	})
}

func (r *reader) appendString(dst []byte) ([]byte, error) {
	value, err := r.ReadValue()
	if err != nil {
		return dst, err
	}
	return jsontext.AppendUnquote(dst, value)
}

func (r *reader) unmarshal(target any, most int) error {
	value, err := r.ReadValue()
	if err == nil {
		// Its bytes were counted as they were read.
		err = cmp.Or(checkValues(value, most), r.parsed.Take(parsecost.JSON(value)-parsecost.Text(int64(len(value)))))
	}
	if err != nil {
		return err
	}
	return json.Unmarshal(value, target)
}
