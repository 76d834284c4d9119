package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sluice/sluice/internal/cli"
	"github.com/sluice/sluice/temporal/internal/flow"
)

const followInterval = 2 * time.Second

// jobFlags names a job that has been submitted.
type jobFlags struct {
	serverFlags
	Output string `arg:"" help:"The job's output."`
}

func (f *jobFlags) with(ctx context.Context, use func(flow.Handle, flow.Status) error) error {
	output, err := absolute(f.Output)
	if err != nil {
		return err
	}
	server, err := f.dial(ctx)
	if err != nil {
		return err
	}
	defer server.Close()
	job := flow.For(server, output)
	status, err := job.Status(ctx)
	if errors.Is(err, flow.ErrNotFound) {
		return cli.Usagef("%s: %w: name the -o that it was submitted with", output, err)
	} else if err != nil {
		return err
	}
	return use(job, status)
}

type statusCommand struct{ jobFlags }

func (c *statusCommand) Run(ctx context.Context) error {
	return c.with(ctx, func(job flow.Handle, s flow.Status) error {
		if s.Running {
			fmt.Println("running:", spellProgress(s))
			for _, a := range s.Active {
				fmt.Println(" ", spellActivity(a))
			}
			if cause := s.FirstRowError(); cause != "" {
				fmt.Println("  a row failed:", cause)
			}
			warnIfUnattended(ctx, job, s)
			return nil
		}
		switch all, err := job.Wait(ctx); {
		case err == nil:
			s.Done = all
			fmt.Println("finished:", spellProgress(s))
		case errors.Is(err, flow.ErrCancelled):
			fmt.Println("cancelled:", spellProgress(s))
		default:
			fmt.Printf("failed: %s\n  %v\n", spellProgress(s), err)
		}
		return nil
	})
}

type cancelCommand struct{ jobFlags }

func (c *cancelCommand) Run(ctx context.Context) error {
	return c.with(ctx, func(job flow.Handle, s flow.Status) error {
		if !s.Running {
			cli.Say("nothing to do: the job has ended")
			return nil
		}
		if err := job.Cancel(ctx); err != nil {
			return err
		}
		_, err := follow(ctx, job)
		if errors.Is(err, flow.ErrCancelled) {
			cli.Say("cancelled: the finished rows are saved, and the same submit continues the job")
			return nil
		} else if err == nil {
			cli.Say("the job finished first")
		}
		return err
	})
}

// follow shows a job's progress until it ends.
func follow(ctx context.Context, job flow.Handle) (flow.Tally, error) {
	watch, stop := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer stop()
	watching.Go(func() {
		d := cli.NewDisplay()
		defer d.Clear()
		for first := true; ; first = false {
			select {
			case <-watch.Done():
				return
			case <-time.After(followInterval):
			}
			// If the server is away for long, Wait says so.
			if s, err := job.Status(watch); err == nil {
				if first {
					warnIfUnattended(watch, job, s)
				}
				d.RowFailed(s.FirstRowError())
				d.Shards(s.ShardsDone, s.Shards, spellProgress(s))
			}
		}
	})
	return job.Wait(ctx)
}

func warnIfUnattended(ctx context.Context, job flow.Handle, s flow.Status) {
	if job.Unattended(ctx, s.Queue) {
		cli.Say("waiting for a worker on the queue %s: start %s worker", s.Queue, program)
	}
}

func spellProgress(s flow.Status) string {
	text := fmt.Sprintf("%s of %s done, with %s",
		humanize.Comma(int64(s.ShardsDone)), cli.Counted(int64(s.Shards), "shard"), spellRows(s.Done))
	if s.Done.RowErrors > 0 {
		text += fmt.Sprintf(", %s failed", humanize.Comma(s.Done.RowErrors))
	}
	return text
}

func spellRows(t flow.Tally) string {
	if t.RowsResumed > 0 {
		return fmt.Sprintf("%s (%s resumed)", cli.Counted(t.Rows, "row"), humanize.Comma(t.RowsResumed))
	}
	return cli.Counted(t.Rows, "row")
}

func spellActivity(a flow.Activity) string {
	text := a.Name + ": waiting"
	if a.Worker != "" {
		text = a.Name + ": on " + a.Worker
	}
	if a.Total > 0 {
		text += fmt.Sprintf(", %s of %s", humanize.Comma(a.Rows), cli.Counted(a.Total, "row"))
	}
	if a.Attempt > 1 {
		text += fmt.Sprintf(", attempt %d after: %s", a.Attempt, a.LastFailure)
	}
	return text
}
