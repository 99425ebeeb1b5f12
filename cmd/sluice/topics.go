package main

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/spf13/cobra"
)

const (
	pageSize     = 10_000
	selectorHelp = `A SELECTOR is a path (a/b), a regular expression per level ('?a/.*') or over the whole path ('*a/.*'), or a union
('#a////b'). A trailing / takes the descendants, and // the match and its descendants. Without one, all topics.`
)

// update is a topic's value or, if it has an Event, a notice about the topic.
type update struct {
	Event, Path, Type string
	Value             json.RawMessage
	Sequence          uint64
	Timestamp         time.Time
}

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

// printPages prints a paged list as it comes: as a table, or as the one JSON object {"key":[…]}.
func (a *app) printPages(ctx context.Context, c *client, r request, limit uint, key, header string, row func(update) []string) error {
	opening := `{"` + key + `":[`
	for printed := uint(0); ; header, opening = "", "" {
		size := uint(pageSize)
		if limit > 0 {
			size = min(size, limit-printed)
		}
		r.query.Set("limit", strconv.FormatUint(uint64(size), 10))
		var page struct {
			Topics, Events []json.RawMessage
			Next           string
		}
		if err := c.call(ctx, r, &page); err != nil {
			return err
		}
		items := append(page.Topics, page.Events...)
		if a.json {
			a.out.text(opening)
			a.printElements(items, printed > 0)
		} else if err := a.printRows(items, header, row); err != nil {
			return err
		}
		if printed += uint(len(items)); page.Next == "" || limit > 0 && printed >= limit {
			break
		}
		r.query.Set("cursor", page.Next)
	}
	if a.json {
		a.out.text("]}\n")
	}
	return nil
}

func (a *app) printElements(items []json.RawMessage, continued bool) {
	for i, item := range items {
		if continued || i > 0 {
			a.out.text(",")
		}
		a.out.text(string(item))
	}
}

func (a *app) printRows(items []json.RawMessage, header string, row func(update) []string) error {
	rows := make([][]string, len(items))
	for i, item := range items {
		var u update
		if err := json.Unmarshal(item, &u); err != nil {
			return err
		}
		rows[i] = row(u)
	}
	a.out.table(header, rows)
	return nil
}
