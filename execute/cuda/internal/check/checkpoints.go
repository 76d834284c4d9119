//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
)

// checkpoints has the made-up checkpoints, which are prepared in the background.
type checkpoints struct {
	folder    string
	ready     map[string]func() error // Each shape's function waits for it.
	preparing sync.WaitGroup
}

// prepareCheckpoints starts on those that the steps need.
func (c *checker) prepareCheckpoints(ctx context.Context, chosen []step) {
	c.checkpoints.ready = map[string]func() error{}
	for _, s := range chosen {
		if s.shape == "" || c.rehearsal || c.checkpoints.ready[s.shape] != nil {
			continue
		}
		prepare := sync.OnceValue(func() error {
			return c.attempt("checkpoint "+s.shape, func(a *attempt) error { return a.synth(ctx, s.shape) })
		})
		c.checkpoints.ready[s.shape] = prepare
		c.checkpoints.preparing.Go(func() { _ = prepare() }) // The steps that wait for it get the error.
	}
}

// awaitCheckpoint returns the folder of a shape's checkpoint. In a rehearsal a tiny model plays its part.
func (c *checker) awaitCheckpoint(shape string) (folder string, err error) {
	switch {
	case shape == "":
		return "", nil
	case c.rehearsal && shape == "moe":
		return filepath.Join(c.bundle, "testdata", "families", "mixtral"), nil
	case c.rehearsal:
		return filepath.Join(c.bundle, "testdata", "models", "gqa"), nil
	}
	if err := c.checkpoints.ready[shape](); err != nil {
		return "", fmt.Errorf("there is no checkpoint of %s: %w", shape, err)
	}
	return filepath.Join(c.checkpoints.folder, shape), nil
}

// synth writes a checkpoint, unless the folder has it already, and brings it into the page cache.
func (a *attempt) synth(ctx context.Context, shape string) error {
	folder := filepath.Join(a.checkpoints.folder, shape)
	// This file is the last to be written.
	if _, err := os.Stat(filepath.Join(folder, "config.json")); err == nil {
		a.note("an earlier check wrote it")
	} else if _, err := a.run(ctx, a.sluice("bench", "synth", "--shape", shape, "-o", folder)); err != nil {
		return err
	}
	files, err := os.ReadDir(folder)
	var reading sync.WaitGroup
	for _, file := range files {
		reading.Go(func() { readThrough(ctx, filepath.Join(folder, file.Name())) })
	}
	reading.Wait()
	return err
}

// readThrough spares a later step the wait for the disk. That step reports whatever is wrong with the file.
func readThrough(ctx context.Context, path string) {
	f, err := os.Open(path)
	if err != nil {
		return
	}
	buffer := make([]byte, 8*mib)
	for err == nil && ctx.Err() == nil {
		_, err = f.Read(buffer)
	}
	_ = f.Close() // It was only read.
}
