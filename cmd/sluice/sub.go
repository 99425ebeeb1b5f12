package main

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/spf13/cobra"
)

const (
	firstReconnect = 200 * time.Millisecond
	lastReconnect  = 5 * time.Second
)

func (a *app) sub() *cobra.Command {
	var count uint
	cmd := &cobra.Command{
		Use:   "sub [SELECTOR]",
		Short: "Follow topics live",
		Long: `Print the current values of topics, then every update, one a line. When the connection is lost it reconnects
and resumes where it was.

` + selectorHelp,
		Example:           "  sluice sub '?prices//'\n  sluice sub prices/eurusd --json --count 10",
		Args:              takes(0, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.withHost(func(ctx context.Context, c *client, args []string) error {
			s := subscriber{app: a, count: count}
			return s.run(ctx, c, url.Values{"selector": args})
		}),
	}
	cmd.Flags().UintVarP(&count, "count", "n", 0, "exit after `N` values")
	return cmd
}

// subscriber is one `sluice sub` across all its connections.
type subscriber struct {
	*app
	count, values uint
	lastID        string
}

func (s *subscriber) run(ctx context.Context, c *client, query url.Values) error {
	var wait time.Duration // zero until a connection has worked: a first failure is more likely a mistake than an outage
	for {
		r := request{path: "/subscribe", query: query, header: map[string]string{"Last-Event-ID": s.lastID}}
		err := s.follow(ctx, c, r, s.print)
		_, wasOpen := errors.AsType[interruption](err)
		refused, wasRefused := errors.AsType[*refusal](err)
		switch {
		case errors.Is(err, errEnough), ctx.Err() != nil:
			return nil
		case wasOpen:
			s.warn("sluice: %v; reconnecting", err)
			wait = firstReconnect
		case s.lastID != "" && refusedWith(err, http.StatusBadRequest):
			s.warn("sluice: %v; starting again from the current values", err)
			s.lastID = ""
		case wait == 0, s.out.flush() != nil, wasRefused && refused.status < http.StatusInternalServerError:
			return err
		default:
			wait = min(2*wait, lastReconnect)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(wait):
		}
		// A host that has restarted may listen on another port.
		c.http.CloseIdleConnections()
		if c, err = s.connect(); err != nil {
			return err
		}
	}
}

func (s *subscriber) print(e event) error {
	s.lastID = cmp.Or(e.id, s.lastID)
	if s.json {
		s.out.text(string(e.data) + "\n")
	} else {
		var u update
		if err := decode(e.data, &u); err != nil {
			return err
		}
		if e.name != "" {
			u.Value = []byte("(" + e.name + ")")
		}
		s.out.text(oneLine(u.Path) + " " + string(u.Value) + "\n")
	}
	if e.name == "" {
		if s.values++; s.values == s.count {
			return errEnough
		}
	}
	return nil
}
