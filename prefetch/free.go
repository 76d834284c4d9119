package prefetch

import "math"

// FreeBudget returns about the smallest budget in which the plan's job would not wait for
// its weights, at the given speeds. It returns 0 if no budget is enough, as when a GPU waits
// for its bus, or if the plan is not from [Choose].
func (p *Plan) FreeBudget(speeds Speeds) int64 {
	if p.chosenFor == nil {
		return 0
	}
	demands := *p.chosenFor
	demands.Speeds = &speeds
	try := func(budget int64) (free, reads bool) {
		demands.Budget = budget
		plan, err := Choose(demands)
		if err != nil {
			return false, false
		}
		return plan.Forecast.Limit == Compute, plan.ReadBytes > 0
	}

	// Each try is a whole search for a plan, so the answer is only as close as a forecast is good.
	const growth, closeness = 4, 16
	tooSmall, enough := p.Minimum, p.Budget
	for {
		free, reads := try(enough)
		if free {
			break
		}
		if !reads {
			return 0
		}
		tooSmall = enough
		enough *= growth
	}
	for enough-tooSmall > enough/closeness {
		middle := int64(math.Sqrt(float64(tooSmall) * float64(enough)))
		if free, _ := try(middle); free {
			enough = middle
		} else {
			tooSmall = middle
		}
	}
	return enough
}
