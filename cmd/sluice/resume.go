package main

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"
)

func (a *app) resume() *cobra.Command {
	var deadLetter bool
	cmd := &cobra.Command{
		Use:   "resume SERVICE",
		Short: "Let a paused service carry on",
		Long: `Let a service carry on after "sluice pause" or an error. A bad message that paused it is tried again, unless
--dead-letter moves it aside. A service that is only disconnected resumes by itself.`,
		Example:           "  sluice resume orders\n  sluice resume orders --dead-letter",
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeService,
		RunE: a.withHost(func(ctx context.Context, c *client, args []string) error {
			query := url.Values{"deadLetter": {strconv.FormatBool(deadLetter)}}
			return a.showService(ctx, c, request{method: http.MethodPost, path: servicePath(args[0], "resume"), query: query})
		}),
	}
	cmd.Flags().BoolVar(&deadLetter, "dead-letter", false, "move the bad message to the dead letter queue")
	return cmd
}
