package main

import (
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/sluice-gateway/sluice/host/api"
)

func (a *app) tap() *cobra.Command {
	var rate, count int
	cmd := &cobra.Command{
		Use:               "tap SERVICE",
		Short:             "Sample a service's live messages before and after its chain",
		Long:              "Show samples of the messages that a service handles on this host, before and after its chain, without taking them.",
		Example:           "  sluice tap orders --rate 1 --count 5",
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeService,
		RunE: a.withHost(func(ctx context.Context, c *client, args []string) error {
			r := request{path: servicePath(args[0], "tap"), query: url.Values{"rate": {strconv.Itoa(rate)}}}
			seen := 0
			err := a.follow(ctx, c, r, func(e event) error {
				if err := a.printSample(e.data); err != nil {
					return err
				}
				if seen++; seen == count {
					return errEnough
				}
				return nil
			})
			if errors.Is(err, errEnough) || ctx.Err() != nil {
				return nil
			}
			return err
		}),
	}
	cmd.Flags().IntVar(&rate, "rate", 10, "at most `N` samples a second")
	cmd.Flags().IntVarP(&count, "count", "n", 0, "exit after `N` samples")
	return cmd
}

func (a *app) printSample(data json.RawMessage) error {
	if a.json {
		return a.out.json(data)
	}
	var sample api.Sample
	if err := decode(data, &sample); err != nil {
		return err
	}
	a.printStep(step{Name: "before", Messages: []api.Message{sample.Before}})
	a.printStep(step{Name: "after", Messages: sample.After, Error: sample.Error})
	a.out.line("")
	return nil
}
