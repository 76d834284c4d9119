package cpu

import (
	"math"
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// planRouting has scratch for a visit to each group of experts.
func planRouting(_ *processor, key device.Key) plan {
	return plan{scratch: key.Experts * device.SizeOf[device.Visit]() / 4}
}

// chooseExperts is one task, since its work is little beside the experts'.
func chooseExperts(l *launch, _ int, scratch []float32) {
	r := l.Routing
	visits := device.View[device.Visit](r.Visits.Host())[:l.Rows*r.Top]
	groups := device.View[device.Visit](device.Bytes(scratch))
	for row := range l.Rows {
		choose(r, visits[row*r.Top:][:r.Top], groups, l.a.Row(row, l.A.Width))
	}
	sortVisits(r, visits)
}

// sortVisits writes the routes and their ends, and gives each visit its route.
func sortVisits(r *device.Routing, visits []device.Visit) {
	ends := device.View[int32](r.Ends.Host())[:r.Experts]
	clear(ends)
	for _, v := range visits {
		if v != device.NoVisit {
			ends[v.Expert]++
		}
	}
	start := int32(0)
	for e, count := range ends {
		ends[e] = start
		start += count
	}
	routes := device.View[device.Route](r.Routes.Host())
	for i, v := range visits {
		if v != device.NoVisit {
			visits[i].Route = ends[v.Expert]
			routes[ends[v.Expert]] = device.Route{Row: int32(i / r.Top), Weight: v.Weight, First: i%r.Top == 0}
			ends[v.Expert]++
		}
	}
}

// choose lists a token's experts by number, with their weights. It works in
// groups, which has room for each group. A value that is not finite gives weights that
// are not, and so an error row.
func choose(r *device.Routing, chosen, groups []device.Visit, row []float32) {
	scores := row[:r.Experts]
	sound := !slices.ContainsFunc(row, func(x float32) bool { return x-x != 0 })
	if r.ChosenAt > 0 {
		for i, number := range row[r.ChosenAt:][:r.Top] {
			sound = sound && number >= 0 && number < float32(r.Experts)
			chosen[i].Expert = int32(number)
		}
	} else {
		rank(r, chosen, groups, row[r.RanksAt:][:r.Experts])
	}
	if !sound {
		for i := range chosen {
			chosen[i] = device.Visit{Expert: int32(i), Weight: float32(math.NaN())}
		}
		return
	}

	largest := slices.Max(scores)
	weigh := func(score float32) float64 {
		if r.Softmax {
			return math.Exp(float64(score - largest))
		}
		return float64(score)
	}
	sum := 0.0
	switch {
	case r.Normalize:
		for _, c := range chosen {
			sum += weigh(scores[c.Expert])
		}
		// As in transformers, scores that are all zero give weights of zero.
		sum += 1e-20
	case r.Softmax:
		for _, score := range scores {
			sum += weigh(score)
		}
	default:
		sum = 1
	}
	for i, c := range chosen {
		chosen[i].Weight = float32(weigh(scores[c.Expert]) / sum)
		if r.ScalesAt > 0 {
			chosen[i].Weight *= row[r.ScalesAt+int(c.Expert)]
		}
	}
	slices.SortFunc(chosen, byExpert)
	mergeRepeats(chosen)
}

func byExpert(a, b device.Visit) int { return int(a.Expert - b.Expert) }

// mergeRepeats gives an expert that a sorted list names several times one visit, with the sum of those weights.
func mergeRepeats(chosen []device.Visit) {
	for i := len(chosen) - 1; i > 0; i-- {
		if chosen[i].Expert == chosen[i-1].Expert {
			chosen[i-1].Weight += chosen[i].Weight
			copy(chosen[i:], chosen[i+1:])
			chosen[len(chosen)-1] = device.NoVisit
		}
	}
}

// rank takes the experts with the highest ranks from the best groups, and the first of any that tie.
// Until the choice is made, a visit's weight is what it is ranked by.
func rank(r *device.Routing, chosen, groups []device.Visit, ranks []float32) {
	size := r.Experts / r.Groups
	groups = groups[:0:r.TopGroups]
	for group := range r.Groups {
		two := make([]device.Visit, 0, 2)
		for e := group * size; e < (group+1)*size && r.TopGroups < r.Groups; e++ {
			two = keepBest(two, device.Visit{Weight: ranks[e]})
		}
		two = two[:2]
		groups = keepBest(groups, device.Visit{Expert: int32(group), Weight: two[0].Weight + two[1].Weight})
	}
	slices.SortFunc(groups, byExpert)
	best := chosen[:0:len(chosen)]
	for _, group := range groups {
		for e := int(group.Expert) * size; e < int(group.Expert+1)*size; e++ {
			best = keepBest(best, device.Visit{Expert: int32(e), Weight: ranks[e]})
		}
	}
}

// keepBest adds c to a list that is in falling order of weight, and drops what its capacity has no room for.
func keepBest(best []device.Visit, c device.Visit) []device.Visit {
	at := len(best)
	for at > 0 && c.Weight > best[at-1].Weight {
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
