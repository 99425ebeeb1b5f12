package main

import (
	"context"
	"net/http"

	"github.com/spf13/cobra"
)

func (a *app) pause() *cobra.Command {
	return &cobra.Command{
		Use:               "pause SERVICE",
		Short:             "Stop a service from taking messages",
		Long:              "Stop a service from taking messages, on every host, until it is resumed. The pause survives restarts.",
		Example:           "  sluice pause orders",
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeService,
		RunE: a.withHost(func(ctx context.Context, c *client, args []string) error {
			return a.showService(ctx, c, request{method: http.MethodPost, path: servicePath(args[0], "pause")})
		}),
	}
}
