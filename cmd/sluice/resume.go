package main

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"
)

func (a *app) resume() *cobra.Command {
	var deadLetter bool
	var message string
	cmd := &cobra.Command{
		Use:   "resume SERVICE",
		Short: "Let a paused service carry on",
		Long: `Let a service carry on after "sluice pause" or an error. A bad message that paused it is tried again, unless
--dead-letter moves it aside. A service that is only disconnected resumes by itself, but --dead-letter also moves aside
the message that it is waiting to try again. "sluice status SERVICE" shows that message and its id.`,
		Example:           "  sluice resume orders\n  sluice resume orders --dead-letter",
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeService,
		RunE: a.withHost(func(ctx context.Context, c *client, args []string) error {
			if message != "" && !deadLetter {
				return errors.New("--message names the one to move aside, so it needs --dead-letter")
			}
			query := url.Values{"deadLetter": {strconv.FormatBool(deadLetter)}, "message": {message}}
			return a.showService(ctx, c, request{method: http.MethodPost, path: servicePath(args[0], "resume"), query: query})
		}),
	}
	cmd.Flags().BoolVar(&deadLetter, "dead-letter", false, "move the bad or held message to the dead letter queue")
	cmd.Flags().StringVar(&message, "message", "", "do so only if it is the message with this `ID`")
	return cmd
}
