package natsread

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/store/jetstream"
)

// directGet is followed by a stream's name, a dot, and the subject that a topic is stored under.
const directGet = "$JS.API.DIRECT.GET."

// appendHeader appends an event's header as JetStream gives it, without the empty line at its end.
func (s *Server) appendHeader(out []byte, r *store.Record) []byte {
	out = jetstream.AppendHeader(append(out, "NATS/1.0\r\n"+jetstream.Header+": "...), &r.Entry)
	if order := r.Order.Append(nil); len(order) > 0 {
		out = append(append(out, "\r\n"+jetstream.OrderHeader+": "...), order...)
	}
	return fmt.Appendf(out, "\r\nNats-Stream: %s\r\nNats-Subject: %s\r\nNats-Sequence: %d\r\nNats-Time-Stamp: %s\r\n",
		s.names.Stream(string(r.Origin.Log)), s.names.Stored(r.Origin.Log, r.Path), r.Sequence, time.UnixMilli(r.Millis).UTC().Format(time.RFC3339Nano))
}

// answer replies to a request for a topic's last value.
func (s *Server) answer(ctx context.Context, request *nats.Msg) {
	// The answer is sent with the host's rights. On a topic's subject, other clients would take it for an update.
	if request.Reply == "" || strings.HasPrefix(request.Reply, "sluice.") || strings.HasPrefix(request.Reply, "$") {
		return
	}
	header, value := s.lastValue(ctx, request)
	if err := errors.Join(s.sender.add(request.Reply, append(header, "\r\n"...), value), s.sender.flush()); err != nil {
		s.log.Debug("a NATS client got no answer", "error", err)
	}
}

func (s *Server) lastValue(ctx context.Context, request *nats.Msg) (header, value []byte) {
	const notFound = "404 Message Not Found"
	stream, subject, _ := strings.Cut(strings.TrimPrefix(request.Subject, directGet), ".")
	if subject == "" || len(request.Data) > 0 {
		return status("408 Bad Request"), nil
	}
	log, tokens, _ := strings.Cut(strings.TrimPrefix(subject, s.names.Subject("store.")), ".topic.")
	path, err := jetstream.ParsePath(tokens)
	if err != nil || stream != s.names.Stream(log) || subject != s.names.Stored(store.Log(log), path) {
		return status(notFound), nil
	}
	switch found, err := s.topics.Read(ctx, []store.Entry{{Path: path}}); {
	case err != nil:
		s.log.Debug("a topic could not be read for a NATS client", "error", err)
		return status("500 Internal Server Error"), nil
	case found[0].Origin == nil || found[0].Origin.Log != store.Log(log):
		return status(notFound), nil
	default:
		return s.appendHeader(nil, &found[0]), found[0].Value
	}
}

func status(text string) []byte { return []byte("NATS/1.0 " + text + "\r\n") }
