package execute

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// A routing is how a token's experts are chosen, and weighted. It reads one row for each token, which
// begins with a score for each expert.
type routing struct {
	count, top         int
	softmax, normalize bool
	groups, topGroups  int
	// These are the columns at which the row has what ranks the experts, the numbers of those that are
	// chosen already, and a last factor for each. The last two are 0 if the row has no such thing.
	ranksAt, chosenAt, scalesAt int
}

type choice struct {
	expert int32
	weight float32 // It is what the expert is ranked by, until the choice is made.
}

// noExpert marks a choice that is not routed. A token's first choice is never one.
const noExpert = -1

func (r *routing) checkRouting() error {
	switch {
	case r.groups < 1 || r.count%r.groups != 0 || r.topGroups < 1 || r.topGroups > r.groups:
		return fmt.Errorf("cannot take the top %d of %d equal groups of %d experts", r.topGroups, r.groups, r.count)
	case r.top < 1 || r.top > r.count/r.groups*r.topGroups:
		return fmt.Errorf("cannot take the top %d of %d", r.top, r.count/r.groups*r.topGroups)
	case r.topGroups < r.groups && r.count/r.groups < 2:
		return errors.New("a group is ranked by its two best experts, and so needs at least two")
	}
	return nil
}

// joinRouting puts all that a routing reads in one tensor, so that the host downloads only that.
func (r *recorder) joinRouting(how *routing, scores, chooseBy, chosen, scales tensor) (*node, error) {
	row := scores.node
	for _, part := range []struct {
		tensor
		width int
		at    *int
	}{{chooseBy, how.count, &how.ranksAt}, {chosen, how.top, &how.chosenAt}, {scales, how.count, &how.scalesAt}} {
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

// choose lists a token's experts by number, with their weights. It works in
// groups, which has room for each group. A value that is not finite gives weights that
// are not, and so an error row.
func (r *routing) choose(chosen, groups []choice, row []float32) {
	scores := row[:r.count]
	sound := !slices.ContainsFunc(row, func(x float32) bool { return x-x != 0 })
	if r.chosenAt > 0 {
		for i, number := range row[r.chosenAt:][:r.top] {
			sound = sound && number >= 0 && number < float32(r.count)
			chosen[i].expert = int32(number)
		}
	} else {
		r.rank(chosen, groups, row[r.ranksAt:][:r.count])
	}
	if !sound {
		for i := range chosen {
			chosen[i] = choice{int32(i), float32(math.NaN())}
		}
		return
	}

	largest := slices.Max(scores)
	weigh := func(score float32) float64 {
		if r.softmax {
			return math.Exp(float64(score - largest))
		}
		return float64(score)
	}
	sum := 0.0
	switch {
	case r.normalize:
		for _, c := range chosen {
			sum += weigh(scores[c.expert])
		}
		// As in transformers, scores that are all zero give weights of zero.
		sum += 1e-20
	case r.softmax:
		for _, score := range scores {
			sum += weigh(score)
		}
	default:
		sum = 1
	}
	for i, c := range chosen {
		chosen[i].weight = float32(weigh(scores[c.expert]) / sum)
		if r.scalesAt > 0 {
			chosen[i].weight *= row[r.scalesAt+int(c.expert)]
		}
	}
	slices.SortFunc(chosen, byExpert)
	mergeRepeats(chosen)
}

func byExpert(a, b choice) int { return int(a.expert - b.expert) }

// mergeRepeats gives an expert that a sorted list names several times the sum of those weights, and puts
// [noExpert] in its further places. A launch has scratch for only one route from each token to an expert.
func mergeRepeats(chosen []choice) {
	for i := len(chosen) - 1; i > 0; i-- {
		if chosen[i].expert == chosen[i-1].expert {
			chosen[i-1].weight += chosen[i].weight
			chosen[i] = choice{expert: noExpert}
		}
	}
}

// rank takes the experts with the highest ranks from the best groups, and the first of any that tie.
func (r *routing) rank(chosen, groups []choice, ranks []float32) {
	size := r.count / r.groups
	groups = groups[:0:r.topGroups]
	for group := range r.groups {
		two := make([]choice, 0, 2)
		for e := group * size; e < (group+1)*size && r.topGroups < r.groups; e++ {
			two = keepBest(two, choice{weight: ranks[e]})
		}
		two = two[:2]
		groups = keepBest(groups, choice{int32(group), two[0].weight + two[1].weight})
	}
	slices.SortFunc(groups, byExpert)
	best := chosen[:0:len(chosen)]
	for _, group := range groups {
		for e := int(group.expert) * size; e < int(group.expert+1)*size; e++ {
			best = keepBest(best, choice{int32(e), ranks[e]})
		}
	}
}

// keepBest adds c to a list that is in falling order of weight, and drops what its capacity has no room for.
func keepBest(best []choice, c choice) []choice {
	at := len(best)
	for at > 0 && c.weight > best[at-1].weight {
		at--
	}
	if at == cap(best) {
		return best
	}
	best = best[:min(len(best)+1, cap(best))]
	copy(best[at+1:], best[at:])
	best[at] = c
	return best
}
