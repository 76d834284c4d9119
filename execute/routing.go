package execute

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/device"
)

func checkRouting(r *device.Routing) error {
	switch {
	case r.Groups < 1 || r.Experts%r.Groups != 0 || r.TopGroups < 1 || r.TopGroups > r.Groups:
		return fmt.Errorf("cannot take the top %d of %d equal groups of %d experts", r.TopGroups, r.Groups, r.Experts)
	case r.Top < 1 || r.Top > r.Experts/r.Groups*r.TopGroups:
		return fmt.Errorf("cannot take the top %d of %d", r.Top, r.Experts/r.Groups*r.TopGroups)
	case r.TopGroups < r.Groups && r.Experts/r.Groups < 2:
		return errors.New("a group is ranked by its two best experts, and so needs at least two")
	}
	return nil
}

// joinRouting puts all that a routing reads in one tensor.
func (r *recorder) joinRouting(how *device.Routing, scores, chooseBy, chosen, scales tensor) (*node, error) {
	row := scores.node
	for _, part := range []struct {
		tensor
		width int
		at    *int
	}{{chooseBy, how.Experts, &how.RanksAt}, {chosen, how.Top, &how.ChosenAt}, {scales, how.Experts, &how.ScalesAt}} {
		if part.node == nil {
			continue
		}
		if part.width != part.node.width {
			return nil, fmt.Errorf("experts: %v does not have %d values", part.tensor, part.width)
		}
		*part.at = row.width
		joined := &node{kind: device.Join, in: inputs{row, part.node}, width: row.width + part.width, group: 1}
		if _, err := r.add(joined); err != nil {
			return nil, err
		}
		row = joined
	}
	return row, nil
}
