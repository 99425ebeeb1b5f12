package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// serveNATS is a NATS server with JetStream. Its arguments are its port, its WebSocket port and its directory.
func serveNATS(ctx context.Context, args []string) error {
	port, err := strconv.Atoi(args[0])
	webSocketPort, err2 := strconv.Atoi(args[1])
	if err := errors.Join(err, err2); err != nil {
		return err
	}
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: port, Websocket: server.WebsocketOpts{Host: "127.0.0.1", Port: webSocketPort, NoTLS: true},
		JetStream: true, StoreDir: args[2], MaxPayload: 32 << 20, NoSigs: true,
	})
	if err != nil {
		return err
	}
	s.ConfigureLogger()
	s.Start()
	<-ctx.Done()
	s.Shutdown()
	return nil
}

// A natsServer runs in a process of its own, and counts as part of the contender.
type natsServer struct {
	url, webSocketURL string
	conn              *nats.Conn
}

func (t *trial) startNATS() (*natsServer, error) {
	plain, err := freeAddress()
	webSocket, err2 := freeAddress()
	if err := errors.Join(err, err2); err != nil {
		return nil, err
	}
	if _, err := t.startRole("nats-server", strconv.Itoa(plain.Port), strconv.Itoa(webSocket.Port), filepath.Join(t.dir, "nats")); err != nil {
		return nil, err
	}
	s := &natsServer{url: "nats://" + plain.String(), webSocketURL: "ws://" + webSocket.String()}
	s.conn, err = t.connectNATS(s.url)
	return s, err
}

func (t *trial) connectNATS(url string) (conn *nats.Conn, err error) {
	err = t.retry(func() error {
		conn, err = nats.Connect(url)
		return err
	})
	if err == nil {
		t.cleanup(func() error { conn.Close(); return nil })
	}
	return conn, err
}

// memoryStream keeps the last value of each subject, as Sluice does for a topic.
func (s *natsServer) memoryStream(ctx context.Context) (jetstream.Stream, error) {
	js, err := jetstream.New(s.conn)
	if err != nil {
		return nil, err
	}
	return js.CreateStream(ctx, jetstream.StreamConfig{
		Name: "bench", Subjects: []string{"bench.>"}, Storage: jetstream.MemoryStorage, MaxMsgsPerSubject: 1,
	})
}

// followStream waits for the load to arrive in stream, and checks it.
func (t *trial) followStream(stream jetstream.Stream) error {
	err := t.follow(t.load.total(), func() (int, error) {
		info, err := stream.Info(t.ctx)
		if err != nil {
			return 0, err
		}
		return int(info.State.LastSeq), nil
	})
	if err != nil {
		return err
	}
	info, err := stream.Info(t.ctx, jetstream.WithSubjectFilter(">"))
	if err != nil {
		return err
	}
	var topics []stored
	for subject := range info.State.Subjects {
		m, err := stream.GetLastMsgForSubject(t.ctx, subject)
		if err != nil {
			return fmt.Errorf("%s: %w", subject, err)
		}
		topics = append(topics, stored{strings.TrimPrefix(subject, "bench."), m.Data, m.Time})
	}
	return t.checkStored(topics)
}

func toExternalNATS(t *trial) error {
	s, err := t.startNATS()
	if err != nil {
		return err
	}
	return toTopics(service{host: object{"nats": object{"url": s.url}}, framework: inMemory})(t)
}
