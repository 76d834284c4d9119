package stages

import (
	"context"
	"testing"
)

func surveyed() *Client { return NewClient(&Model{}, &Spec{}) }

func unsurveyed() *Client {
	c := surveyed()
	c.Enlarge = func(context.Context, int64) error { return nil }
	return c
}

// fill takes rows of the given cost until the client has no more room, and holds them.
func fill(c *Client, cost int64) (rows []*Row) {
	for r := new(Row); c.tryReserve(r, cost) == reserved; r = new(Row) {
		r.keep(cost)
		rows = append(rows, r)
	}
	return rows
}

func TestCallersThatStallStayWithinTheRoomTogether(t *testing.T) {
	const room, cost = 1_500_000, 1000
	q := NewQueue()
	q.Resize(room, 0, 10_000)
	total := 0
	for i := range 8 {
		c := unsurveyed()
		q.Join(c)
		rows := len(fill(c, cost))
		total += rows
		if rows < 2 || slack*float64(total*cost) > room || q.Held() != int64(slack*float64(total*cost)) {
			t.Fatalf("caller %d took %d rows, and all have %d, or %d bytes", i, rows, total, q.Held())
		}
	}
}

func TestAJobHasAllTheRoomUntilAnotherComes(t *testing.T) {
	q := NewQueue()
	job := surveyed()
	later := surveyed()
	q.Resize(150_000, 0, 10_000)
	q.Join(job)
	rows := fill(job, 1000)
	q.Join(later)
	if first := fill(later, 1000); len(rows) != 100 || len(first) != 1 {
		t.Fatalf("the first has %d rows and the later %d, want 100 and 1", len(rows), len(first))
	}
	for _, r := range rows[:60] {
		r.Release()
	}
	if a, b := len(fill(later, 1000)), len(fill(job, 1000)); a != 29 || b != 0 {
		t.Errorf("the later took %d more and the first %d, want 29 and 0", a, b)
	}
}

func TestRowsOverTheirShareAreTokenizedInTurn(t *testing.T) {
	q := NewQueue()
	q.Resize(1500, 15_000, 10)
	a, b := unsurveyed(), unsurveyed()
	q.Join(a)
	q.Join(b)
	first, second := new(Row), new(Row)
	if a.tryReserve(first, 9000) != reserved || b.tryReserve(second, 9000) != mustWait {
		t.Fatal("want the first row alone")
	}
	first.keep(100)
	if len(b.room) == 0 || b.tryReserve(second, 9000) != reserved || first.Err != nil || second.Err != nil {
		t.Errorf("the second row did not follow: %v, %v", first.Err, second.Err)
	}
}
