package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// silenceLimit is three of the host's heartbeats.
const silenceLimit = 45 * time.Second

var (
	errSilent = errors.New("the host has gone silent")
	// errEnough is how a handler ends a stream without a fault.
	errEnough = errors.New("enough")
)

// event is a server-sent event. Only a notice has a name.
type event struct {
	name, id string
	data     []byte
}

// interruption ends a stream that had been opened.
type interruption struct{ error }

// follow hands each event of a stream to handle, but for heartbeats and the host's last word, which is the error.
// Output is flushed whenever it is about to wait.
func (a *app) follow(ctx context.Context, c *client, r request, handle func(event) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(silenceLimit, func() { cancel(errSilent) })
	defer watchdog.Stop()
	body, err := c.open(ctx, r)
	if err != nil {
		return err
	}
	defer body.Close()

	return readEvents(readerFunc(func(p []byte) (int, error) {
		if err := a.out.flush(); err != nil {
			return 0, err
		}
		watchdog.Reset(silenceLimit)
		defer watchdog.Stop() // time spent on a slow standard output is not the host's silence
		n, err := body.Read(p)
		if err != nil {
			err = interruption{fmt.Errorf("lost the connection to %s: %w", c.url, err)}
		}
		return n, err
	}), func(e event) error {
		switch e.name {
		case "heartbeat":
			return nil
		case "closed":
			var last struct{ Error string }
			_ = decode(e.data, &last)
			return interruption{errors.New(last.Error)}
		}
		return handle(e)
	})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// readEvents reads events as the host writes them, with one data line each. One that is cut short is dropped.
func readEvents(stream io.Reader, handle func(event) error) error {
	lines := bufio.NewReaderSize(stream, 64<<10)
	var e event
	for {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return err
		}
		field, value, _ := bytes.Cut(line[:len(line)-1], []byte(": "))
		switch string(field) {
		case "event":
			e.name = string(value)
		case "id":
			e.id = string(value)
		case "data":
			e.data = value
		case "":
			if len(line) > 1 || e.data == nil {
				continue
			}
			if err := handle(e); err != nil {
				return err
			}
			e = event{}
		}
	}
}
