package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
)

// settleTimeout bounds an ack or release, which an interrupt must not cut short.
const settleTimeout = time.Minute

type getInput struct {
	TimeoutMs        *int64 `json:"timeoutMs,omitempty"`
	MinimumDocuments *int   `json:"minimumDocuments,omitempty"`
}

// incoming is a document from the get operation, and the file that it was written to.
type incoming struct {
	ID          string          `json:"id"`
	Body        *string         `json:"body,omitempty"`
	BodyBase64  []byte          `json:"bodyBase64,omitzero"`
	ContentType string          `json:"contentType,omitempty"`
	Properties  json.RawMessage `json:"properties,omitempty"`
	File        string          `json:"file,omitempty"`
}

func (d incoming) body() []byte {
	if d.Body != nil {
		return []byte(*d.Body)
	}
	return d.BodyBase64
}

func (a *app) get() *cobra.Command {
	var (
		folder  string
		all     bool
		timeout time.Duration
		minimum int
	)
	cmd := &cobra.Command{
		Use:   "get SERVICE",
		Short: "Fetch documents from a DOCUMENT_GET service",
		Long: `Fetch documents to standard output, where each text document ends in a newline, or to a file each with --out.
They are acknowledged only once they are written and synced, so after any failure they return to the queue.
--json prints each document, with its id and properties, as a line.`,
		Example:           "  sluice get inbox\n  sluice get inbox --out ./orders --all --timeout 1s",
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeService,
	}
	cmd.RunE = a.withHost(func(ctx context.Context, c *client, args []string) error {
		var input getInput
		if cmd.Flags().Changed("timeout") {
			input.TimeoutMs = new(max(timeout.Milliseconds(), -1))
		}
		if cmd.Flags().Changed("minimum") {
			input.MinimumDocuments = &minimum
		}
		write := a.printDocuments
		if folder != "" {
			if err := makeFolder(folder); err != nil {
				return err
			}
			write = func(documents []incoming) error { return a.saveDocuments(folder, documents) }
		}
		// A closed pipe must come back as an error, so that the documents are released at once.
		signal.Ignore(syscall.SIGPIPE)
		for {
			got, err := c.fetch(ctx, args[0], input, write)
			if err != nil || got == 0 || !all {
				return err
			}
		}
	})
	flags := cmd.Flags()
	flags.StringVarP(&folder, "out", "o", "", "write each document to a file in `DIR`, named by its id")
	flags.BoolVar(&all, "all", false, "fetch again until nothing comes")
	flags.DurationVar(&timeout, "timeout", 0, "wait this long; 0 takes one message if there is one, -1s has no limit (default: the service's)")
	flags.IntVar(&minimum, "minimum", 0, "return as soon as `N` documents have come (default: the service's)")
	_ = cmd.MarkFlagDirname("out")
	return cmd
}

// fetch acknowledges documents only if write succeeds, and gives their number.
func (c *client) fetch(ctx context.Context, service string, input getInput, write func([]incoming) error) (int, error) {
	var output struct {
		Documents []incoming
		Receipt   json.RawMessage
	}
	if err := c.operate(ctx, service, "get", input, &output); err != nil || len(output.Documents) == 0 {
		return 0, err
	}
	written := write(output.Documents)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), settleTimeout)
	defer cancel()
	receipt := map[string]json.RawMessage{"receipt": output.Receipt}
	if written != nil {
		// If the release fails too, the receipt expires to the same effect.
		_ = c.operate(ctx, service, "release", receipt, &struct{}{})
		return 0, fmt.Errorf("%w; the documents return to the queue", written)
	}
	if err := c.operate(ctx, service, "ack", receipt, &struct{}{}); err != nil {
		return 0, fmt.Errorf("the documents are written but not acknowledged, so they may come again: %w", err)
	}
	return len(output.Documents), nil
}

func (a *app) printDocuments(documents []incoming) error {
	for _, d := range documents {
		switch {
		case a.json:
			if err := a.out.json(d); err != nil {
				return err
			}
		case d.Body != nil:
			a.out.text(strings.TrimSuffix(*d.Body, "\n") + "\n")
		default:
			a.out.text(string(d.BodyBase64))
		}
	}
	if err := a.out.flush(); err != nil {
		return err
	}
	// Only a regular file can be synced.
	if file, ok := a.stdout.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return file.Sync()
		}
	}
	return nil
}

// saveDocuments writes all of the documents or leaves none, and then prints where they are.
func (a *app) saveDocuments(folder string, documents []incoming) error {
	var (
		saved []incoming
		err   error
	)
	for _, d := range documents {
		var path string
		if path, err = saveFile(folder, d.ID, d.body()); err != nil {
			break
		}
		saved = append(saved, incoming{ID: d.ID, ContentType: d.ContentType, Properties: d.Properties, File: path})
	}
	if err == nil {
		err = syncFolder(folder)
	}
	for _, d := range saved {
		if err != nil {
			_ = os.Remove(d.File)
		} else {
			_ = a.result(d, "%s", d.File) // the documents are safe whatever becomes of this list
		}
	}
	_ = a.out.flush()
	return err
}
