package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-gateway/sluice/host/deadletter"
	"github.com/sluice-gateway/sluice/host/service"
)

// sightings is where a message has been, and where it still is.
type sightings struct {
	Records     []json.RawMessage   `json:"records"`
	DeadLetters []deadletter.Letter `json:"deadLetters"`
}

func (a *app) find() *cobra.Command {
	return &cobra.Command{
		Use:   "find SERVICE LABEL=VALUE...",
		Short: "Find messages in the archive and the dead letters by tracked field",
		Long: `Answer "where is order 4711?": search this host's archive of a service, and its dead letters, for messages with
all of these tracked fields. The labels are those of the service's trackedFields. The exit status is 1 if none is found.`,
		Example:           "  sluice find orders order=4711",
		Args:              takes(2, -1),
		ValidArgsFunction: a.completeService,
		RunE: a.withHost(func(ctx context.Context, c *client, args []string) error {
			var status service.Status
			if err := c.call(ctx, request{path: servicePath(args[0])}, &status); err != nil {
				return err
			}
			found, err := a.search(ctx, c, status, url.Values{"field": args[1:]})
			if err == nil && len(found.Records)+len(found.DeadLetters) == 0 {
				err = fmt.Errorf("%s has no message with %s; are these labels in its trackedFields?", args[0], strings.Join(args[1:], " "))
			}
			if a.json {
				return errors.Join(err, a.out.json(found))
			}
			return errors.Join(err, a.printSightings(found))
		}),
	}
}

// search looks in both places even if one cannot be read.
func (a *app) search(ctx context.Context, c *client, s service.Status, query url.Values) (sightings, error) {
	found := sightings{[]json.RawMessage{}, []deadletter.Letter{}}
	records, err := list[json.RawMessage](ctx, c, request{path: servicePath(s.Name, "archive"), query: query}, "records")
	found.Records = append(found.Records, records...)
	switch {
	case refusedWith(err, http.StatusBadRequest):
		return found, err
	case refusedWith(err, http.StatusNotFound):
		a.warn("sluice: %v", err)
		err = nil
	}
	if !s.HasDeadLetters {
		return found, err
	}
	letters, lettersErr := c.deadLetters(ctx, s.Name, query)
	found.DeadLetters = append(found.DeadLetters, letters...)
	return found, errors.Join(err, lettersErr)
}

func (a *app) printSightings(found sightings) error {
	var rows [][]string
	for _, line := range found.Records {
		var r struct {
			Time            time.Time
			Outcome, Reason string
			Topics          []string
			Tracked         map[string]string
		}
		if err := decode(line, &r); err != nil {
			return err
		}
		rows = append(rows, []string{clock(r.Time), r.Outcome, pairs(r.Tracked), strings.TrimSpace(strings.Join(r.Topics, ", ") + " " + r.Reason)})
	}
	if len(rows) > 0 {
		a.out.line("In the archive:")
		a.out.table("TIME OUTCOME TRACKED DETAIL", rows)
	}
	if len(found.DeadLetters) > 0 {
		a.out.line("In the dead letter queue now:")
		a.printLetters(found.DeadLetters)
	}
	return nil
}
