package execute

import (
	"errors"
	"fmt"
	"slices"

	"go.starlark.net/starlark"

	"github.com/sluice/sluice/internal/device"
)

// This file has the built-ins that look a token, or its place, up in a table.

func (r *recorder) embed(unpack unpacker) (starlark.Value, error) {
	var table weight
	if err := unpack("tokens", new(tokens), "table", &table); err != nil {
		return nil, err
	}
	if table.fits(0, 0) != nil || table.transposed || table.shape[0] != table.whole[0] {
		return nil, fmt.Errorf("embed: %v is not a matrix, whole and as it is stored", table)
	}
	return r.add(&node{kind: device.Embed, width: table.shape[1], weights: [2]*constant{table.constant}})
}

func (r *recorder) readAs(unpack unpacker) (starlark.Value, error) {
	var id, other int32
	if err := unpack("tokens", new(tokens), "id", &id, "other", &other); err != nil {
		return nil, err
	}
	r.graph.readAs[id] = other
	return starlark.None, nil
}

func (r *recorder) positions(unpack unpacker) (starlark.Value, error) {
	var table weight
	var offset int
	padding := noPadding
	if err := unpack("tokens", new(tokens), "table", &table, "offset?", &offset, "padding??", &padding); err != nil {
		return nil, err
	}
	places, err := r.lookUp(device.Position, table, offset)
	return withPadding(places, padding), err
}

func (r *recorder) segments(unpack unpacker) (starlark.Value, error) {
	var table weight
	if err := unpack("tokens", new(tokens), "table", &table); err != nil {
		return nil, err
	}
	return r.lookUp(device.Segment, table, 0)
}

func (r *recorder) lookUp(kind device.Kind, table weight, offset int) (starlark.Value, error) {
	if table.fits(0, 0) != nil || offset < 0 || offset >= table.shape[0] {
		return nil, fmt.Errorf("%ss: %v is not a matrix of more than %d rows", kind, table, offset)
	}
	return r.add(&node{
		kind:    kind,
		width:   table.shape[1],
		vectors: [2]*constant{table.constant},
		scalar:  float32(offset),
	})
}

func (r *recorder) cycle(unpack unpacker) (starlark.Value, error) {
	var given starlark.Value
	every := 1
	if err := unpack("tokens", new(tokens), "table", &given, "every?", &every); err != nil {
		return nil, err
	}
	table, ok := given.(weight)
	if !ok {
		var err error
		if table.constant, err = literal(given); err != nil {
			return nil, fmt.Errorf("cycle: %w", err)
		}
	}
	if table.stacked != 0 || every < 1 || every > maxDimension {
		return nil, fmt.Errorf("cycle: needs a table that is not stacked, and every from 1 to %d", maxDimension)
	}
	width := table.shape[len(table.shape)-1]
	return r.add(&node{kind: device.Position, width: width, group: every, vectors: [2]*constant{table.constant}})
}

// literal makes a vector of a list of numbers, or a matrix of a list of such lists.
func literal(v starlark.Value) (*constant, error) {
	const mostValues = 1 << 16
	list, ok := v.(*starlark.List)
	if !ok || list.Len() == 0 {
		return nil, errors.New("want a list of numbers that is not empty")
	}
	c := &constant{shape: []int{list.Len()}}
	rows := []starlark.Value{list}
	if first, nested := list.Index(0).(*starlark.List); nested {
		c.shape = append(c.shape, first.Len())
		rows = slices.Collect(list.Elements())
	}
	for _, item := range rows {
		row, ok := item.(*starlark.List)
		if !ok || row.Len() == 0 || row.Len() != c.shape[len(c.shape)-1] || c.values() > mostValues {
			return nil, fmt.Errorf("want lists of one length, with at most %d numbers in all", mostValues)
		}
		for element := range row.Elements() {
			var x number
			if err := x.Unpack(element); err != nil {
				return nil, err
			}
			c.literal = append(c.literal, float32(x))
		}
	}
	return c, nil
}
