package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-gateway/sluice/host/api"
)

// A chunk is what goes in one request. A document that is larger goes alone.
const (
	chunkBytes     = api.MinOperationBytes / 2
	chunkDocuments = 10_000
	// chunkWait is the longest that a document waits for company, when the input is a slow pipe.
	chunkWait = time.Second
)

type sendFlags struct {
	lines       bool
	contentType string
	properties  map[string]string
}

func (a *app) send() *cobra.Command {
	var (
		f          sendFlags
		properties []string
	)
	cmd := &cobra.Command{
		Use:   "send SERVICE [FILE]...",
		Short: "Send documents through a DOCUMENT_SEND service",
		Long: `Send each FILE, or standard input, as a document. With --lines, each line that is not empty is a document.
Input of any length is sent in order, a part at a time.

The exit status is 0 only if the broker accepted every document. Each one that it did not is named.`,
		Example:           "  sluice send outbox order-1.xml order-2.xml\n  sluice send outbox --lines --property region=eu < orders.jsonl",
		Args:              takes(1, -1),
		ValidArgsFunction: a.completeServiceThenFiles,
		RunE: a.withHost(func(ctx context.Context, c *client, args []string) (err error) {
			if f.properties, err = parseProperties(properties); err != nil {
				return err
			}
			paths, err := inputs(args[1:])
			if err != nil {
				return err
			}
			s := sender{app: a, client: c, service: args[0]}
			return s.finish(s.sendAll(ctx, paths, f))
		}),
	}
	cmd.Flags().BoolVar(&f.lines, "lines", false, "send each line as a document")
	cmd.Flags().StringVar(&f.contentType, "content-type", "", "give every document the content `TYPE`")
	cmd.Flags().StringArrayVar(&properties, "property", nil, "give every document the property `NAME=VALUE` (repeatable)")
	return cmd
}

// inputs finds a mistyped name before anything is sent.
func inputs(paths []string) ([]string, error) {
	if len(paths) == 0 {
		return []string{"-"}, nil
	}
	for _, path := range paths {
		if path == "-" {
			continue
		}
		info, err := os.Stat(path)
		if err != nil {
			return nil, fmt.Errorf("%w; nothing was sent", err)
		}
		if info.IsDir() {
			return nil, fmt.Errorf("%s is a directory; name the files in it. Nothing was sent", path)
		}
	}
	return paths, nil
}

// sendReport is the answer of the send operation, and the sum of them.
type sendReport struct {
	Documents int           `json:"documents"`
	Messages  int           `json:"messages"`
	Failed    []sendFailure `json:"failed,omitempty"`
	Error     string        `json:"error,omitempty"`
}

type sendFailure struct {
	Document int    `json:"document"`
	Source   string `json:"source"`
	Error    string `json:"error"`
}

type sender struct {
	*app
	client  *client
	service string
	chunk   []outgoing
	size    int
	total   sendReport
}

func (s *sender) sendAll(ctx context.Context, paths []string, f sendFlags) error {
	reading, stop := context.WithCancel(ctx)
	defer stop()
	// The reader is not waited for: nothing can interrupt a read of standard input.
	documents := make(chan outgoing)
	var readErr error
	go func() {
		defer close(documents)
		for i := 0; i < len(paths) && readErr == nil; i++ {
			readErr = s.readDocuments(paths[i], f, func(d outgoing) error {
				select {
				case documents <- d:
					return nil
				case <-reading.Done():
					return reading.Err()
				}
			})
		}
	}()
	var due <-chan time.Time
	for {
		select {
		case d, more := <-documents:
			if !more {
				return errors.Join(s.flush(ctx), readErr)
			}
			if len(s.chunk) == chunkDocuments || s.size+len(d.json) > chunkBytes {
				if err := s.flush(ctx); err != nil {
					return err
				}
			}
			if len(s.chunk) == 0 {
				due = time.After(chunkWait)
			}
			s.chunk, s.size = append(s.chunk, d), s.size+len(d.json)
		case <-due:
			if err := s.flush(ctx); err != nil {
				return err
			}
		case <-ctx.Done():
			return fmt.Errorf("interrupted; nothing after the first %s was sent", plural(s.handled(), "document"))
		}
	}
}

func (s *sender) handled() int { return s.total.Documents + len(s.total.Failed) }

// flush sends the chunk. It goes on past documents that are refused, and fails only if the call as a whole does.
func (s *sender) flush(ctx context.Context) error {
	chunk := s.chunk
	if len(chunk) == 0 {
		return nil
	}
	s.chunk, s.size = nil, 0
	documents := make([]json.RawMessage, len(chunk))
	for i, d := range chunk {
		documents[i] = d.json
	}
	var report sendReport
	err := s.client.operate(ctx, s.service, "send", map[string]any{"documents": documents}, &report)
	refused, wasRefused := errors.AsType[*refusal](err)
	switch {
	case err == nil:
	case wasRefused && decode(refused.body, &report) == nil && len(report.Failed) > 0:
	case len(chunk) == 1 && refusedWith(err, http.StatusRequestEntityTooLarge):
		report.Failed = []sendFailure{{Error: err.Error()}}
	case wasRefused && refused.status < http.StatusInternalServerError, errors.Is(err, errNoHost):
		return fmt.Errorf("%w\nNothing from %s on was sent", err, chunk[0].source())
	default:
		return fmt.Errorf("%w\nThe broker has not confirmed %s to %s, but may have them. Nothing after them was sent",
			err, chunk[0].source(), chunk[len(chunk)-1].source())
	}
	first := s.handled()
	for _, failure := range report.Failed {
		if failure.Document < 0 || failure.Document >= len(chunk) {
			return fmt.Errorf("%s reports on a document that it was not given: %s", s.service, failure.Error)
		}
		s.total.Failed = append(s.total.Failed, sendFailure{first + failure.Document, chunk[failure.Document].source(), failure.Error})
	}
	s.total.Documents += len(chunk) - len(report.Failed)
	s.total.Messages += report.Messages
	return nil
}

// finish says what was accepted, also when the run ended early.
func (s *sender) finish(err error) error {
	if err == nil && len(s.total.Failed) > 0 {
		err = fmt.Errorf("%d of %s not accepted", len(s.total.Failed), plural(s.handled(), "document"))
	}
	if err != nil {
		s.total.Error = err.Error()
	}
	if !s.json {
		for _, failure := range s.total.Failed {
			s.warn("not accepted: %s: %s", failure.Source, failure.Error)
		}
	}
	return errors.Join(err, s.result(s.total, "sent %s in %s", plural(s.total.Documents, "document"), plural(s.total.Messages, "message")))
}
