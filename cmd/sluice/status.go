package main

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-gateway/sluice/host/api"
	"github.com/sluice-gateway/sluice/host/plugin"
	"github.com/sluice-gateway/sluice/host/service"
	"github.com/sluice-gateway/sluice/host/store"
)

// hostsTimeout keeps a topic store that is down from holding up the status, which is needed most just then.
const hostsTimeout = 3 * time.Second

func (a *app) status() *cobra.Command {
	return &cobra.Command{
		Use:   "status [SERVICE]",
		Short: "Show each service's state, counts and last error",
		Long: `Show each service's state, pause reasons and last error, and any plugin that has a fault.
With a service's name, also show the message that it is paused or held on.
Counts are those of the host that answers, since it started. In a cluster the hosts follow, with what each runs.`,
		Example:           "  sluice status\n  sluice status orders --json",
		Args:              takes(0, 1),
		ValidArgsFunction: a.completeService,
		RunE: a.withHost(func(ctx context.Context, c *client, args []string) error {
			if len(args) == 1 {
				return a.showService(ctx, c, request{path: servicePath(args[0])})
			}
			return a.showAll(ctx, c)
		}),
	}
}

// showService makes a call that answers with a service's status.
func (a *app) showService(ctx context.Context, c *client, r request) error {
	var status api.Service
	if err := c.call(ctx, r, &status); err != nil {
		return err
	}
	if a.json {
		return a.out.json(status)
	}
	a.printServices([]service.Status{status.Status})
	if status.Held != nil {
		a.printHeld(status.Name, status.Held)
	}
	return nil
}

func (a *app) printHeld(service string, held *api.Held) {
	a.out.line("\nHeld message %s: %s, %s, since %s", held.ID, plural(held.Size, "byte"), plural(held.Attempts, "attempt"), clock(held.Since))
	if held.Message != nil {
		a.out.message(*held.Message)
	}
	a.out.line("\nTo move it aside: sluice resume %s --dead-letter --message %s", service, held.ID)
}

func (a *app) showAll(ctx context.Context, c *client) error {
	services, err := list[service.Status](ctx, c, request{path: "/services"}, "services")
	if err != nil {
		return err
	}
	brief, cancel := context.WithTimeout(ctx, hostsTimeout)
	defer cancel()
	hosts, err := list[store.Host](brief, c, request{path: "/hosts"}, "hosts")
	if err != nil {
		a.warn("sluice: the hosts are not known: %v", err)
	}
	if a.json {
		return a.out.json(map[string]any{"services": services, "hosts": hosts})
	}
	a.printServices(services)
	binaries, err := list[plugin.Binary](ctx, c, request{path: "/plugins"}, "plugins")
	for _, b := range binaries {
		if b.Error != "" {
			a.out.line("\n%s: %s", b.Path, b.Error)
		}
	}
	if len(hosts) > 1 {
		var rows [][]string
		for _, h := range hosts {
			rows = append(rows, []string{h.Name, h.ID, clock(h.Started), strings.Join(h.Services, ", ")})
		}
		a.out.line("")
		a.out.table("HOST ID STARTED RUNS", rows)
	}
	return err
}

func (a *app) printServices(services []service.Status) {
	var rows [][]string
	for _, s := range services {
		state, notes := s.State, slices.Clone(s.PauseReasons)
		if s.Standby {
			notes = append(notes, "standby")
		}
		if len(notes) > 0 {
			state += " (" + strings.Join(notes, ", ") + ")"
		}
		row := []string{s.Name, s.Type, state}
		for _, n := range []int64{s.Received, s.Published, s.Failed, s.Skipped, s.InFlight, s.Returned, s.Redelivered} {
			row = append(row, strconv.FormatInt(n, 10))
		}
		rows = append(rows, row)
	}
	a.out.table("SERVICE TYPE STATE RECEIVED PUBLISHED FAILED SKIPPED IN-FLIGHT RETURNED REDELIVERED", rows)
	for _, s := range services {
		if s.Error != "" {
			a.out.line("\n%s: %s", s.Name, s.Error)
		}
	}
}
