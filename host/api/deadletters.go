package api

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/sluice-gateway/sluice/host/broker/codec"
	"github.com/sluice-gateway/sluice/host/deadletter"
	"github.com/sluice-gateway/sluice/proto/pb"
)

const progressInterval = 100 * time.Millisecond

// DeadLetter is one dead letter in full. Bytes that are not a readable AMQP message have Unreadable for Message.
type DeadLetter struct {
	deadletter.Letter
	Message    *Message `json:"message,omitempty"`
	Unreadable string   `json:"unreadable,omitempty"`
	RawBase64  []byte   `json:"rawBase64"`
}

// Choice names the dead letters to resend or delete. All must be spelled out, so that an empty choice destroys nothing.
type Choice struct {
	IDs    []string          `json:"ids,omitempty"`
	Fields map[string]string `json:"fields,omitempty"`
	All    bool              `json:"all,omitempty"`
}

// Progress is a line of the answer to a resend or delete. The last one is Finished or has an Error.
type Progress struct {
	Done     int    `json:"done"`
	Total    int    `json:"total"`
	Finished bool   `json:"finished,omitempty"`
	Error    string `json:"error,omitempty"`
}

func (s *Server) eachDeadLetter(c call, filter deadletter.Filter, each func(deadletter.Letter) error) error {
	queue, err := s.Services.DeadLetters(c.name())
	if err != nil {
		return err
	}
	return blame(http.StatusBadGateway, queue.List(c.Context(), filter, func(letter deadletter.Letter) error {
		letter.Reason = s.Services.Redact(letter.Reason)
		return each(letter)
	}))
}

func (s *Server) listDeadLetters(c call) error {
	fields, err := c.fields()
	if err != nil {
		return err
	}
	limit, err := c.count("limit", 0)
	if err != nil {
		return err
	}
	filter := deadletter.Filter{IDs: c.URL.Query()["id"], Tracked: fields, Limit: limit}
	return s.streamList(c, "deadLetters", func(emit func([]byte) error) error {
		return s.eachDeadLetter(c, filter, func(letter deadletter.Letter) error {
			item, err := json.Marshal(letter)
			if err != nil {
				return err
			}
			return emit(item)
		})
	})
}

func (s *Server) showDeadLetter(c call) error {
	id := c.PathValue("id")
	var found *DeadLetter
	err := s.eachDeadLetter(c, deadletter.Filter{IDs: []string{id}, Limit: 1}, func(letter deadletter.Letter) error {
		found = &DeadLetter{Letter: letter, RawBase64: bytes.Clone(letter.Raw)}
		return nil
	})
	if err != nil {
		return err
	}
	if found == nil {
		return refuse(http.StatusNotFound, "the service %q has no dead letter %q", c.name(), id)
	}
	if found.Message, err = decode(found.RawBase64, s.Host.Limits.Depth); err != nil {
		found.Unreadable = s.explain(err)
	}
	return c.json(found)
}

func decode(raw []byte, maxDepth int) (*Message, error) {
	parsed, err := codec.Parse(raw, maxDepth)
	if err != nil {
		return nil, err
	}
	m := &pb.Message{Metadata: parsed.Metadata(pb.AllSections)}
	if m.Body, m.Type, m.ContentType, err = parsed.Body(); err != nil {
		return nil, err
	}
	return new(show(m)), nil
}

func (s *Server) resendDeadLetters(c call) error {
	return s.clearDeadLetters(c, (*deadletter.Queue).Resend)
}

func (s *Server) deleteDeadLetters(c call) error {
	return s.clearDeadLetters(c, (*deadletter.Queue).Delete)
}

type clearing func(*deadletter.Queue, context.Context, deadletter.Filter, func(done, total int)) (int, error)

func (s *Server) clearDeadLetters(c call, act clearing) error {
	filter, err := c.choice()
	if err != nil {
		return err
	}
	queue, err := s.Services.DeadLetters(c.name())
	if err != nil {
		return err
	}
	var (
		progress Progress
		reported time.Time
	)
	report := func() {
		c.w.Header().Set("Content-Type", "application/x-ndjson")
		// A client that has gone ends the run through the request's context.
		_ = json.NewEncoder(c.w).Encode(progress)
		_ = http.NewResponseController(c.w).Flush()
		reported = time.Now()
	}
	count, err := act(queue, c.Context(), filter, func(done, total int) {
		progress = Progress{Done: done, Total: total}
		if time.Since(reported) >= progressInterval {
			report()
		}
	})
	if err != nil && count == 0 && reported.IsZero() {
		return blame(http.StatusBadGateway, err)
	}
	progress = Progress{Done: count, Total: max(count, progress.Total), Finished: err == nil}
	if err != nil {
		progress.Error = s.explain(err)
	}
	report()
	return nil
}

func (c call) choice() (deadletter.Filter, error) {
	body, err := c.body(maxDocumentBytes)
	if err != nil {
		return deadletter.Filter{}, err
	}
	var choice Choice
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	const usage = `choose dead letters with "ids", "fields" or both, or else with "all":true`
	if err := decoder.Decode(&choice); err != nil {
		return deadletter.Filter{}, refuse(http.StatusBadRequest, "%s: %w", usage, err)
	}
	if some := len(choice.IDs)+len(choice.Fields) > 0; some == choice.All {
		return deadletter.Filter{}, refuse(http.StatusBadRequest, usage)
	}
	return deadletter.Filter{IDs: choice.IDs, Tracked: choice.Fields}, nil
}
