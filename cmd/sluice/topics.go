package main

import (
	"context"
	"errors"
	"net/http"
	"net/url"

	"github.com/spf13/cobra"
)

const selectorHelp = `A SELECTOR is a path (a/b), a regular expression per level ('?a/.*') or over the whole path ('*a/.*'), or a union
('#a////b'). A trailing / takes the descendants, and // the match and its descendants. Without one, all topics.`

func (a *app) topics() *cobra.Command {
	var limit uint
	var remove bool
	cmd := &cobra.Command{
		Use:               "topics [SELECTOR]",
		Short:             "List topics with their current values",
		Long:              "List topics with their current values.\n\n" + selectorHelp,
		Example:           "  sluice topics\n  sluice topics '?prices//' --limit 20",
		Args:              takes(0, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.withHost(func(ctx context.Context, c *client, args []string) error {
			r := request{path: "/topics", query: url.Values{"selector": args}}
			if remove {
				if len(args) == 0 || limit > 0 {
					return errors.New("--remove needs a selector, and takes no --limit")
				}
				r.method = http.MethodDelete
				return a.confirm(ctx, c, r, "removed the topics in "+args[0])
			}
			return a.printPages(ctx, c, r, limit, "topics", "PATH TYPE UPDATED VALUE", func(u update) []string {
				return []string{u.Path, u.Type, clock(u.Timestamp), string(u.Value)}
			})
		}),
	}
	cmd.Flags().UintVarP(&limit, "limit", "n", 0, "stop after `N` topics")
	cmd.Flags().BoolVar(&remove, "remove", false, "remove them instead, which frees their paths for another type or other properties")
	return cmd
}
