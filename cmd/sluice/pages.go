package main

import (
	"cmp"
	"context"
	"encoding/json"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
)

const pageSize = 10_000

// update is a topic's value. Of a notice, it has only the path.
type update struct {
	Path      string          `json:"path"`
	Type      string          `json:"type"`
	Value     json.RawMessage `json:"value"`
	Sequence  uint64          `json:"sequence"`
	Timestamp time.Time       `json:"timestamp"`
}

// printPages prints a paged list as it comes: as a table, or as the one JSON object {"key":[…]}.
func (a *app) printPages(ctx context.Context, c *client, r request, limit uint, key, header string, row func(update) []string) error {
	if !a.json {
		return eachPage(ctx, c, r, limit, func(updates []update) error {
			rows := make([][]string, len(updates))
			for i, u := range updates {
				rows[i] = row(u)
			}
			a.out.table(header, rows)
			header = ""
			return a.out.flush()
		})
	}
	opening, comma := `{"`+key+`":[`, ""
	err := eachPage(ctx, c, r, limit, func(items []json.RawMessage) error {
		a.out.text(opening)
		opening = ""
		for _, item := range items {
			a.out.text(comma + string(item))
			comma = ","
		}
		return a.out.flush()
	})
	if err == nil {
		a.out.text("]}\n")
	}
	return err
}

// eachPage hands over the pages of topics or events, up to limit items if that is not 0. The host reads the next page
// while handle has the last.
func eachPage[T any](ctx context.Context, c *client, r request, limit uint, handle func([]T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(1) // which keeps the pages in order
	var err error
	for read := uint(0); limit == 0 || read < limit; {
		size := uint(pageSize)
		if limit > 0 {
			size = min(size, limit-read)
		}
		r.query.Set("limit", strconv.FormatUint(uint64(size), 10))
		var page struct {
			Topics, Events []T
			Next           string
		}
		if err = c.call(ctx, r, &page); err != nil {
			break
		}
		items := append(page.Topics, page.Events...)
		group.Go(func() error { return handle(items) })
		if page.Next == "" {
			break
		}
		read += uint(len(items))
		r.query.Set("cursor", page.Next)
	}
	return cmp.Or(group.Wait(), err)
}
