package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/sluice-gateway/sluice/host/api"
	"github.com/sluice-gateway/sluice/host/deadletter"
)

const (
	fieldHelp = "only those whose tracked field is `LABEL=VALUE` (repeatable)"
	// barDelay spares a short run the progress bar.
	barDelay = 500 * time.Millisecond
)

func (a *app) dlq() *cobra.Command {
	return family(&cobra.Command{
		Use:     "dlq",
		Short:   "List, show, resend and delete a service's dead letters",
		Example: "  sluice dlq ls orders\n  sluice dlq resend orders --field order=4711",
	},
		a.dlqList(), a.dlqShow(),
		a.dlqClear("resend", "resent", "Send dead letters back to where they came from"),
		a.dlqClear("delete", "deleted", "Delete dead letters for good"),
	)
}

func (c *client) deadLetters(ctx context.Context, service string, query url.Values) ([]deadletter.Letter, error) {
	return list[deadletter.Letter](ctx, c, request{path: servicePath(service, "dead-letters"), query: query}, "deadLetters")
}

func (a *app) dlqList() *cobra.Command {
	var (
		fields []string
		limit  int
	)
	cmd := &cobra.Command{
		Use:               "ls SERVICE [ID]...",
		Short:             "List dead letters, leaving them where they are",
		Example:           "  sluice dlq ls orders --field customer=acme",
		Args:              takes(1, -1),
		ValidArgsFunction: a.completeService,
		RunE: a.withHost(func(ctx context.Context, c *client, args []string) error {
			query := url.Values{"id": args[1:], "field": fields}
			if limit != 0 {
				query.Set("limit", strconv.Itoa(limit))
			}
			letters, err := c.deadLetters(ctx, args[0], query)
			switch {
			case letters == nil:
				return err
			case a.json:
				return errors.Join(err, a.out.json(map[string]any{"deadLetters": letters}))
			}
			a.printLetters(letters)
			return err
		}),
	}
	cmd.Flags().StringArrayVar(&fields, "field", nil, fieldHelp)
	cmd.Flags().IntVarP(&limit, "limit", "n", 0, "stop after `N` dead letters")
	return cmd
}

func (a *app) printLetters(letters []deadletter.Letter) {
	var rows [][]string
	for _, l := range letters {
		rows = append(rows, []string{l.ID, clock(l.Time), strconv.Itoa(l.Attempts), strconv.Itoa(l.Size), pairs(l.Tracked), l.Reason})
	}
	a.out.table("ID TIME ATTEMPTS BYTES TRACKED REASON", rows)
}

func (a *app) dlqShow() *cobra.Command {
	return &cobra.Command{
		Use:               "show SERVICE ID",
		Short:             "Show one dead letter with its message",
		Example:           "  sluice dlq show orders fbb1bb95656350c3",
		Args:              takes(2, 2),
		ValidArgsFunction: a.completeService,
		RunE: a.withHost(func(ctx context.Context, c *client, args []string) error {
			var l api.DeadLetter
			if err := c.call(ctx, request{path: servicePath(args[0], "dead-letters", args[1])}, &l); err != nil {
				return err
			}
			if a.json {
				return a.out.json(l)
			}
			a.out.table("", [][]string{
				{"id", l.ID}, {"time", clock(l.Time)}, {"service", l.Service}, {"origin", l.Origin},
				{"attempts", strconv.Itoa(l.Attempts)}, {"tracked", pairs(l.Tracked)}, {"reason", l.Reason},
			})
			if l.Message == nil {
				a.out.line("message: unreadable (%s); --json has its bytes", l.Unreadable)
				return nil
			}
			a.printStep(step{Name: "message", Messages: []api.Message{*l.Message}})
			return nil
		}),
	}
}

func (a *app) dlqClear(verb, past, short string) *cobra.Command {
	var (
		fields []string
		choice api.Choice
	)
	cmd := &cobra.Command{
		Use:   verb + " SERVICE [ID]...",
		Short: short,
		Long: short + `: those named by id or by --field, or --all.
An interrupted run leaves the rest in the dead letter queue.`,
		Example:           fmt.Sprintf("  sluice dlq %[1]s orders fbb1bb95656350c3\n  sluice dlq %[1]s orders --field order=4711\n  sluice dlq %[1]s orders --all", verb),
		Args:              takes(1, -1),
		ValidArgsFunction: a.completeService,
		RunE: a.withHost(func(ctx context.Context, c *client, args []string) (err error) {
			choice.IDs = args[1:]
			if choice.Fields, err = api.ParseFields(fields); err != nil {
				return err
			}
			if some := len(choice.IDs)+len(choice.Fields) > 0; some == choice.All {
				return fmt.Errorf("say which dead letters to %s: by id or --field, or else --all", verb)
			}
			body, err := json.Marshal(choice)
			if err != nil {
				return err
			}
			lines, err := c.open(ctx, request{method: http.MethodPost, path: servicePath(args[0], "dead-letters", verb), body: body})
			if err != nil {
				return err
			}
			defer lines.Close()
			last, err := a.watchProgress(lines, verb)
			if err == nil && last.Done == 0 && !choice.All {
				err = errors.New("no dead letter matches; `sluice dlq ls` shows what there is")
			}
			return errors.Join(err, a.result(last, "%s %s", past, plural(last.Done, "dead letter")))
		}),
	}
	cmd.Flags().StringArrayVar(&fields, "field", nil, fieldHelp)
	cmd.Flags().BoolVar(&choice.All, "all", false, "all of the service's dead letters")
	return cmd
}

// watchProgress gives the last line of a resend or delete.
func (a *app) watchProgress(lines io.Reader, verb string) (last api.Progress, err error) {
	var bar *progressbar.ProgressBar
	defer func() {
		if bar != nil {
			_ = bar.Clear()
		}
	}()
	started, decoder := time.Now(), json.NewDecoder(lines)
	for !last.Finished {
		if err := decoder.Decode(&last); err != nil {
			return last, fmt.Errorf("the %s was cut short (%w); run it again for the rest", verb, err)
		}
		if last.Error != "" {
			return last, errors.New(last.Error)
		}
		if !a.errs.terminal || time.Since(started) < barDelay {
			continue
		}
		total := max(last.Total, last.Done, 1)
		if bar == nil {
			bar = progressbar.NewOptions(total, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription(verb),
				progressbar.OptionShowCount(), progressbar.OptionClearOnFinish())
		}
		bar.ChangeMax(total)
		_ = bar.Set(last.Done)
	}
	return last, nil
}
