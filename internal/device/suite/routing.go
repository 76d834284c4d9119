package suite

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/device"
)

// A router is the shape of a ChooseExperts.
type router struct {
	device.Routing             // Its columns and its buffers are left unset.
	ranks, chosen, scales bool // These say what a row has after its scores.
	tokens                int
}

func routingChecks() (checks []Check) {
	type how = device.Routing
	add := func(name string, m router) {
		m.tokens = cmp.Or(m.tokens, 40)
		checks = append(checks, check("route/"+name, m.try))
	}
	add("scores", router{Routing: how{Experts: 5, Top: 2}})
	add("softmax", router{Routing: how{Experts: 37, Top: 3, Softmax: true}})
	add("normalize", router{Routing: how{Experts: 8, Top: 8, Normalize: true}})
	add("both", router{Routing: how{Experts: 64, Top: 1, Softmax: true, Normalize: true}})
	add("ranks", router{Routing: how{Experts: 33, Top: 4, Normalize: true}, ranks: true, scales: true})
	add("groups", router{Routing: how{Experts: 96, Top: 6, Softmax: true, Groups: 8, TopGroups: 3}, ranks: true})
	add("many_groups", router{Routing: how{Experts: 80, Top: 5, Groups: 40, TopGroups: 7}})
	add("chosen", router{Routing: how{Experts: 4, Top: 3, Normalize: true}, chosen: true, scales: true})
	add("many_experts", router{Routing: how{Experts: 300, Top: 35, Softmax: true}, tokens: 12})
	add("many_tokens", router{Routing: how{Experts: 3, Top: 2}, tokens: 4200})
	return checks
}

func largeRoutingCheck() Check {
	how := device.Routing{Experts: 256, Top: 8, Normalize: true, Groups: 8, TopGroups: 4}
	return check("large/route", router{Routing: how, ranks: true, tokens: 1 << 16}.try)
}

// layOut completes the routing, with buffers for so many tokens, and returns the width of a row.
func (m *router) layOut(r *rig, tokens int) (width int) {
	m.Groups, m.TopGroups = max(m.Groups, 1), max(m.TopGroups, 1)
	width = m.Experts
	part := func(wanted bool, values int) (at int) {
		if wanted {
			at = width
			width += values
		}
		return at
	}
	m.RanksAt = part(m.ranks, m.Experts)
	m.ChosenAt = part(m.chosen, m.Top)
	m.ScalesAt = part(m.scales, m.Experts)
	m.Visits = r.upload(poison(tokens * m.Top * device.SizeOf[device.Visit]()))
	m.Routes = r.upload(poison(tokens * m.Top * device.SizeOf[device.Route]()))
	m.Ends = r.upload(poison(4 * m.Experts))
	return width
}

// rows gives coarse values, so that ranks tie and their sums are exact. A few rows are not sound.
func (m *router) rows(r *rig, width int) [][]float64 {
	rows := each(m.tokens, func(int) []float64 {
		row := each(width, func(int) float64 { return math.Round(8*r.NormFloat64()) / 4 })
		for e := 0; m.Normalize && !m.Softmax && e < m.Experts; e++ {
			row[e] = math.Abs(row[e])
		}
		for i := 0; m.chosen && i < m.Top; i++ {
			row[m.ChosenAt+i] = float64(r.IntN(m.Experts))
		}
		return row
	})
	clear(rows[0])
	rows[1][0] = math.NaN()
	rows[2][width-1] = math.Inf(-1)
	if m.chosen {
		rows[3][m.ChosenAt] = -1
		rows[4][m.ChosenAt+1] = float64(m.Experts)
	}
	return rows
}

// best lists those of some indexes that have the highest ranks, and the first of any that tie.
func best(indexes []int, ranks []float64, count int) []int {
	indexes = slices.Clone(indexes)
	slices.SortFunc(indexes, func(a, b int) int { return cmp.Or(cmp.Compare(ranks[b], ranks[a]), a-b) })
	return indexes[:count]
}

func upTo(n int) []int { return each(n, func(i int) int { return i }) }

// choice lists a row's experts, which need not exist if the row gives their numbers.
func (m *router) choice(row []float64) []int {
	if m.chosen {
		return each(m.Top, func(i int) int { return int(row[m.ChosenAt+i]) })
	}
	ranks := row[m.RanksAt:]
	groups := slices.Collect(slices.Chunk(upTo(m.Experts), m.Experts/m.Groups))
	groupRanks := each(m.Groups, func(g int) float64 {
		two := best(groups[g], ranks, 2)
		return ranks[two[0]] + ranks[two[1]]
	})
	var candidates []int
	for _, g := range best(upTo(m.Groups), groupRanks, m.TopGroups) {
		candidates = append(candidates, groups[g]...)
	}
	return best(candidates, ranks, m.Top)
}

// reference gives a row's experts in order, and their weights.
func (m *router) reference(row []float64) (experts []int, weights []float64) {
	experts = m.choice(row)
	if total := sum(row); total-total != 0 || slices.Min(experts) < 0 || slices.Max(experts) >= m.Experts {
		return upTo(m.Top), slices.Repeat([]float64{math.NaN()}, m.Top)
	}
	terms, divisor := row[:m.Experts], 1.0
	if m.Softmax {
		terms = each(m.Experts, func(e int) float64 { return math.Exp(row[e]) })
		divisor = sum(terms)
	}
	if m.Normalize {
		divisor = 1e-20 + sum(each(m.Top, func(i int) float64 { return terms[experts[i]] }))
	}
	all := make([]float64, m.Experts)
	for _, e := range experts {
		weight := terms[e] / divisor
		if m.scales {
			weight *= row[m.ScalesAt+e]
		}
		all[e] += weight
	}
	slices.Sort(experts)
	experts = slices.Compact(experts)
	return experts, each(len(experts), func(i int) float64 { return all[experts[i]] })
}

// try routes all the tokens, and then replays that for a wave of only the last few.
func (m router) try(r *rig) {
	const few = 7
	rows := m.rows(r, m.layOut(r, m.tokens))
	a := filled(device.Float32, rows)
	op := device.Op{Kind: device.ChooseExperts, Rows: m.tokens, A: r.tensor(a, m.tokens), Routing: &m.Routing}
	r.launch(op)
	all := m.verify(r, rows)

	op.Covers = device.TokenRows
	r.dispatch.SetWave(&device.Wave{Tokens: make([]int32, 1)})
	recording := r.record([]device.Op{op})
	r.dispatch.SetWave(&device.Wave{Tokens: make([]int32, few)})
	r.dispatch.Upload(op.A.Buffer, a.image(m.tokens, a.rows[m.tokens-few:]))
	r.dispatch.Replay(recording)
	for i, visit := range m.verify(r, rows[m.tokens-few:]) {
		if before := all[(m.tokens-few)*m.Top+i]; math.Float32bits(visit.Weight) != math.Float32bits(before.Weight) {
			fail("a weight is %v in a small wave, and %v in a large one", visit.Weight, before.Weight)
		}
	}
}

// verify compares the routing's buffers with the reference for some rows, and returns their visits.
func (m *router) verify(r *rig, rows [][]float64) []device.Visit {
	visits := device.View[device.Visit](r.download(m.Visits))[:len(rows)*m.Top]
	byExpert := make([][]int, m.Experts) // It has the indexes of each one's visits.
	for token, row := range rows {
		experts, weights := m.reference(row)
		for i, got := range visits[token*m.Top:][:m.Top] {
			switch {
			case i >= len(experts) && got == device.NoVisit:
			case i >= len(experts) || int(got.Expert) != experts[i]:
				fail("token %d has the visit %+v, want those of the experts %v", token, got, experts)
			default:
				weight := []float64{float64(got.Weight)}
				compare(fmt.Sprint("token ", token), weight, weights[i:i+1], rounding, device.Float32)
				byExpert[got.Expert] = append(byExpert[got.Expert], token*m.Top+i)
			}
		}
	}
	routes := device.View[device.Route](r.download(m.Routes))
	next := int32(0)
	for e, end := range device.View[int32](r.download(m.Ends)) {
		for _, i := range byExpert[e] {
			visit, route := visits[i], routes[next]
			sameWeight := math.Float32bits(route.Weight) == math.Float32bits(visit.Weight)
			if visit.Route != next || int(route.Row) != i/m.Top || route.First != (i%m.Top == 0) || !sameWeight {
				fail("route %d is %+v, want that of token %d with %+v", next, route, i/m.Top, visit)
			}
			next++
		}
		if end != next {
			fail("the routes of expert %d end at %d, want %d", e, end, next)
		}
	}
	return visits
}
