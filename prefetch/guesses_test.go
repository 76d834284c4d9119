package prefetch

import (
	"testing"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/size"
)

// waiting returns the demands of a job whose rows are too few to hide the reads.
func waiting(t *testing.T) Demands {
	demands := demandsFor(t, folderOf("gqa"), WithHostBudget(0))
	demands.Rows = Rows{Count: 5000, Prompt: 20, Output: 160}
	demands.Speeds = &slowDisk
	demands.Budget = must(demands.Minimum()) + 4*size.MiB
	return demands
}

func TestGuessesGetRoomThatCostsNextToNothing(t *testing.T) {
	demands := waiting(t)
	demands.Shape.Adjustments = 100
	plain := must(Choose(demands))
	demands.Guessing = true
	p := must(Choose(demands))
	room := p.Guesses
	if plain.Guesses != (Guesses{}) || room.Tokens == 0 || room.TableBytes == 0 || room.Adjustments < 100*room.Tokens ||
		p.Shape.Sequences < int(p.rowsHeld(demands.Rows))+room.Tokens {
		t.Errorf("a wave of %+v has the room %+v, and without speculation %+v", p.Shape, room, plain.Guesses)
	}
	if p.Forecast.Seconds > 1.02*plain.Forecast.Seconds || p.Minimum != plain.Minimum {
		t.Errorf("the room takes the forecast from %v to %v, and the minimum from %d to %d",
			plain.Forecast.Seconds, p.Forecast.Seconds, plain.Minimum, p.Minimum)
	}
	checkFits(t, demands, p)
}

func TestGuessesNeverMakeAResidentModelStream(t *testing.T) {
	demands := demandsFor(t, folderOf("untied"))
	demands.Rows = Rows{Count: 4, Prompt: 20, Output: 160}
	demands.Speeds = &Speeds{Device: execute.Speed{PerPass: 1, PerToken: 0.01}, Disk: 1e12}
	least := must(demands.Minimum())
	resident := 0
	for demands.Budget = least; demands.Budget < least+4*size.MiB; demands.Budget += 16 << 10 {
		demands.Guessing = false
		if must(Choose(demands)).Mode != Resident {
			continue
		}
		resident++
		demands.Guessing = true
		if mode := must(Choose(demands)).Mode; mode != Resident {
			t.Fatalf("in %d bytes, room for guesses changes the mode to %s", demands.Budget, mode)
		}
	}
	if resident == 0 {
		t.Error("no budget held the model")
	}
}

func TestAStoredPlanTakesNoMoreForGuessesThanItHad(t *testing.T) {
	demands := waiting(t)
	plain := must(Choose(demands))
	demands.Guessing = true
	roomy := must(Choose(demands))
	if p := must(Adopt(plain, demands)); p.Bytes() != plain.Bytes() {
		t.Errorf("a plan of %d bytes now takes %d", plain.Bytes(), p.Bytes())
	}
	damaged := *roomy
	damaged.Guesses.TableBytes = -1
	if _, err := Adopt(&damaged, demands); faultOf(err) != Mismatch {
		t.Errorf("a table of a negative size gave %v", err)
	}
	demands.Guessing = false
	if p := must(Adopt(roomy, demands)); p.Bytes() != roomy.Bytes()-roomy.Guesses.bytes() {
		t.Errorf("without speculation, a plan of %d bytes takes %d", roomy.Bytes(), p.Bytes())
	}
}

func TestRowsThatMayEndEarlyGetAWiderWave(t *testing.T) {
	demands := waiting(t)
	demands.Rows.Prompt, demands.Rows.Output = 100, 80
	full := must(Choose(demands))
	demands.EndsEarly = true
	if early := must(Choose(demands)); early.Shape.Tokens <= full.Shape.Tokens {
		t.Errorf("the wave has %d tokens, and %d for rows that never end early", early.Shape.Tokens, full.Shape.Tokens)
	}
}
