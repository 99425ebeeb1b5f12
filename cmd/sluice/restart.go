package main

import (
	"context"
	"net/http"

	"github.com/spf13/cobra"
)

func (a *app) restart() *cobra.Command {
	return &cobra.Command{
		Use:               "restart SERVICE",
		Short:             "Stop a service and start it afresh",
		Long:              "Stop a service and start it afresh. That clears an application error, but not a requested pause.",
		Example:           "  sluice restart orders",
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeService,
		RunE: a.withHost(func(ctx context.Context, c *client, args []string) error {
			return a.showService(ctx, c, request{method: http.MethodPost, path: servicePath(args[0], "restart")})
		}),
	}
}
