package pipeline

import "reflect"

// A Releaser is an item that holds something, such as a buffer or credits,
// which must be given back if the pipeline drops the item.
type Releaser interface {
	Release()
}

// A Failer is an item that may stand for a row that has failed. Such an item
// keeps its place in the stream, and a stage passes the failure on rather than
// working on it. Failure returns nil for a row that has not failed.
type Failer interface {
	Failure() error
}

// A Numbered item knows its own number. A model keys its random draws by that
// number in place of the item's position in the channel, so that a result does
// not depend on which items came before. If ok is false, the item has none.
type Numbered interface {
	ItemNumber() (number int64, ok bool)
}

// Release releases an item if it is a [Releaser] that is not a nil pointer.
func Release(item any) {
	if r, ok := as[Releaser](item); ok {
		r.Release()
	}
}

// FailureOf returns the failure of an item. It returns nil for an item that is
// not a [Failer] or is a nil pointer.
func FailureOf(item any) error {
	if f, ok := as[Failer](item); ok {
		return f.Failure()
	}
	return nil
}

// NumberOf returns an item's own number. It reports false for an item that has
// none, is not [Numbered] or is a nil pointer.
func NumberOf(item any) (int64, bool) {
	if n, ok := as[Numbered](item); ok {
		return n.ItemNumber()
	}
	return 0, false
}

// as returns item as an I, unless it is not one or is a nil pointer.
func as[I any](item any) (I, bool) {
	i, ok := item.(I)
	if !ok {
		return i, false
	}
	v := reflect.ValueOf(item)
	return i, v.Kind() != reflect.Pointer || !v.IsNil()
}

// drop releases an item that will not be delivered. A panic in Release fails
// the run, and does not keep other items from being dropped.
func (p *Pipeline) drop(item any) {
	p.guard("release", func() error {
		Release(item)
		return nil
	})
}
