package loader

import (
	"context"
	"sync"
	"time"
)

// throttle imitates a disk that serves one read at a time at a fixed rate.
type throttle struct {
	rate int64 // It is in bytes a second.
	mu   sync.Mutex
	free time.Time // The reads so far will be done by then.
}

// reserve returns when a read of n bytes may finish, or the zero time.
func (t *throttle) reserve(n int) time.Time {
	if t.rate <= 0 {
		return time.Time{}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if now := time.Now(); now.After(t.free) {
		t.free = now
	}
	t.free = t.free.Add(time.Duration(float64(n) / float64(t.rate) * float64(time.Second)))
	return t.free
}

// sleepUntil naps and polls ctx, because a timer to select on would be an allocation.
func sleepUntil(ctx context.Context, due time.Time) error {
	for !due.IsZero() && time.Until(due) > 0 {
		if err := ctx.Err(); err != nil {
			return err
		}
		time.Sleep(min(time.Until(due), 20*time.Millisecond))
	}
	return nil
}
