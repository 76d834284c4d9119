package prefetch

import (
	"errors"
	"strings"
	"testing"
)

func TestPolicyErrors(t *testing.T) {
	direct := WithHostBudget(0)
	for name, c := range map[string]struct {
		options []Option
		is      error
		fault   Fault
		says    string
	}{
		"no lookahead":        {options: []Option{WithLookahead(0)}, is: ErrZeroHostLookahead},
		"negative lookahead":  {options: []Option{WithLookahead(-1)}, is: ErrZeroHostLookahead},
		"no queue":            {options: []Option{WithQueueCapacity(0)}, is: ErrZeroQueueCapacity},
		"direct, lookahead":   {options: []Option{direct, WithLookahead(2)}, is: ErrHostDisabledControls},
		"direct, queue":       {options: []Option{direct, WithQueueCapacity(2)}, is: ErrHostDisabledControls},
		"no device depth":     {options: []Option{WithDeviceDepth(0)}, fault: ZeroDeviceDepth},
		"direct and resident": {options: []Option{direct, WithMode(Resident)}, fault: ContradictoryPlacement},
		"direct and host":     {options: []Option{direct, WithMode(Host)}, fault: ContradictoryPlacement},
		"unknown mode":        {options: []Option{WithMode("tape")}, says: `"tape"`},
		"negative host":       {options: []Option{WithHostBudget(-1)}, says: "negative"},
		"negative device":     {options: []Option{WithDeviceBudget(-1)}, says: "negative"},
		"too many slots":      {options: []Option{WithLookahead(1025)}, says: "at most 1024"},
		"too long a queue":    {options: []Option{WithQueueCapacity(1025)}, says: "at most 1024"},
	} {
		_, err := NewPolicy(c.options...)
		if err == nil || c.is != nil && !errors.Is(err, c.is) ||
			faultOf(err) != c.fault || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestShareDividesOnlyTheBudgetsThatAreSet(t *testing.T) {
	whole := must(NewPolicy(WithHostBudget(900), WithBankBudget(300), WithLookahead(6)))
	want := must(NewPolicy(WithHostBudget(300), WithBankBudget(100), WithLookahead(6)))
	if got := whole.Share(3); got != want {
		t.Errorf("a third of %+v is %+v", whole, got)
	}
}
