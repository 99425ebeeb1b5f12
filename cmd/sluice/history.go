package main

import (
	"context"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"
)

func (a *app) history() *cobra.Command {
	var limit uint
	cmd := &cobra.Command{
		Use:               "history PATH",
		Short:             "Show the retained events of a time series",
		Long:              "Show the retained events of a time series, oldest first. A plain topic has only its latest value.",
		Example:           "  sluice history prices/eurusd --limit 100",
		Args:              takes(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.withHost(func(ctx context.Context, c *client, args []string) error {
			r := request{path: "/history", query: url.Values{"path": args}}
			return a.printPages(ctx, c, r, limit, "events", "SEQUENCE TIME VALUE", func(u update) []string {
				return []string{strconv.FormatUint(u.Sequence, 10), clock(u.Timestamp), string(u.Value)}
			})
		}),
	}
	cmd.Flags().UintVarP(&limit, "limit", "n", 0, "stop after the oldest `N` events")
	return cmd
}
