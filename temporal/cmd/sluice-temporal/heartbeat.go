package main

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/temporal/internal/flow"
)

const (
	beatsPerTimeout = 5
	// longestBeat bounds the time between heartbeats, and so how long a cancel goes unnoticed.
	longestBeat = 3 * time.Second
)

// isDisowned reports whether the server's answer to a heartbeat says that the attempt must end.
func isDisowned(err error) bool {
	return temporal.IsCanceledError(err) || is[*serviceerror.NotFound](err) ||
		errors.Is(err, activity.ErrActivityPaused) || errors.Is(err, activity.ErrActivityReset)
}

// heartbeats keeps an attempt alive until stop, and cancels the context that it returns if the
// server cancels, pauses or disowns the attempt. Beats go by the clock and not by progress, since a
// download or one pass can take any time.
//
// activity.RecordHeartbeat would hold beats back for four fifths of the timeout, and end the
// attempt if one went unanswered. Attempts are fenced, so it is safe to work on through an outage.
func heartbeats(
	attempt context.Context, log *slog.Logger,
) (_ context.Context, progress func(sluice.Progress), stop func()) {
	info := activity.GetInfo(attempt)
	server := activity.GetClient(attempt)
	ctx, cancel := context.WithCancelCause(attempt)
	// An attempt that is stopping still has rows to save.
	alive, end := context.WithCancel(context.WithoutCancel(attempt))
	var latest atomic.Pointer[flow.Beat]
	latest.Store(new(flow.Beat))
	var beating sync.WaitGroup
	beating.Go(func() {
		for {
			select {
			case <-alive.Done():
				return
			case <-time.After(min(info.HeartbeatTimeout/beatsPerTimeout, longestBeat)):
			}
			switch err := server.RecordActivityHeartbeat(alive, info.TaskToken, latest.Load()); {
			case isDisowned(err):
				cancel(err)
			case err != nil && alive.Err() == nil:
				log.Warn("a heartbeat failed", "error", err)
			}
		}
	})
	progress = func(p sluice.Progress) {
		latest.Store(&flow.Beat{Rows: p.Rows, Total: p.Total, FirstRowError: p.FirstRowError})
	}
	return ctx, progress, func() {
		end()
		beating.Wait()
		cancel(nil)
	}
}
