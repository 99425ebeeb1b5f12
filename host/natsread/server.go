// Package natsread lets NATS clients read the topics of a host with the embedded store, under the subjects that they
// have on a cluster. It runs a NATS server without JetStream, so nothing that a client sends can reach the store.
package natsread

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/sluice-gateway/sluice/host/store"
	"github.com/sluice-gateway/sluice/host/store/jetstream"
)

const (
	hostUser   = "sluice"
	readerUser = "reader"
	// hostConnections are one for requests and one that sends.
	hostConnections = 2
	maxSubjectBytes = 16 << 10
	// headerRoom is what a message needs beside its value.
	headerRoom = 64 << 10
	// backlogBytes is how much may wait to be sent, here and for each client.
	backlogBytes = 64 << 20
)

// Config says where clients connect, and to which gateway's topics.
type Config struct {
	ID, Listen, Password string
	// MaxPayload is the size of the largest value.
	MaxPayload int
}

// Server is a listening NATS server.
type Server struct {
	names    jetstream.Names
	topics   store.Topics
	log      hclog.Logger
	nats     *server.Server
	requests *nats.Conn
	sender   *sender
	live     backlog

	stop               context.CancelFunc
	publishing, pinged sync.WaitGroup
}

// Serve listens until Close.
func Serve(c Config, topics store.Topics, log hclog.Logger) (*Server, error) {
	ctx, stop := context.WithCancel(context.Background())
	s := &Server{names: jetstream.NamesOf(c.ID), topics: topics, log: log, stop: stop}
	s.live.ready = make(chan struct{}, 1)
	if err := s.start(ctx, c); err != nil {
		s.Close()
		return nil, fmt.Errorf("serve NATS clients (host.nats.listen): %w", err)
	}
	s.publishing.Go(func() { s.publish(ctx) })
	topics.Listen(listener{s})
	log.Info("NATS clients can read topics", "address", s.Address(), "user", readerUser)
	return s, nil
}

func (s *Server) start(ctx context.Context, c Config) error {
	password := rand.Text()
	options, err := serverOptions(c, password)
	if err != nil {
		return err
	}
	if s.nats, err = server.NewServer(options); err != nil {
		return err
	}
	logger := serverLog{s.log, make(chan error, 1)}
	s.nats.SetLogger(logger, false, false)
	s.nats.Start()
	for ready := false; !ready; {
		ready = s.nats.ReadyForConnections(50 * time.Millisecond)
		select {
		case err := <-logger.fatal:
			return err
		default:
		}
	}
	conn, err := s.nats.InProcessConn()
	if err != nil {
		return err
	}
	s.sender = newSender(conn, password, int(options.MaxPayload))
	s.pinged.Go(s.sender.answerPings)
	if err := s.sender.flush(); err != nil {
		return err
	}
	s.requests, err = nats.Connect("", nats.InProcessServer(s.nats), nats.UserInfo(hostUser, password), nats.MaxReconnects(-1),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			s.log.Warn("requests of NATS clients were dropped", "error", err)
		}))
	if err != nil {
		return err
	}
	if _, err := s.requests.Subscribe(directGet+">", func(request *nats.Msg) { s.answer(ctx, request) }); err != nil {
		return err
	}
	return s.requests.Flush()
}

func serverOptions(c Config, hostPassword string) (*server.Options, error) {
	if c.Password == "" {
		return nil, errors.New("it needs a password")
	}
	address, digits, badAddress := net.SplitHostPort(c.Listen)
	port, badPort := strconv.Atoi(digits)
	if badAddress != nil || badPort != nil {
		return nil, fmt.Errorf("%q is no address: write HOST:PORT", c.Listen)
	}
	if port == 0 {
		port = server.RANDOM_PORT
	}
	return &server.Options{
		ServerName: "sluice", Host: address, Port: port, NoSigs: true,
		MaxPayload: int32(min(max(c.MaxPayload, 16<<20), 32<<20) + headerRoom), MaxPending: backlogBytes, MaxControlLine: 2 * maxSubjectBytes,
		// A slow client loses updates, and the others do not wait for it.
		NoFastProducerStall: true,
		Users: []*server.User{
			{Username: hostUser, Password: hostPassword},
			{Username: readerUser, Password: c.Password, Permissions: &server.Permissions{Publish: &server.SubjectPermission{Allow: []string{directGet + ">"}}}},
		},
	}, nil
}

// Address is where clients reach the server.
func (s *Server) Address() string { return s.nats.Addr().String() }

// Close hands the server the updates that are waiting, and then ends every connection.
func (s *Server) Close() {
	s.stop()
	s.publishing.Wait()
	if s.requests != nil {
		s.requests.Close()
	}
	if s.nats != nil {
		s.nats.Shutdown()
		s.nats.WaitForShutdown()
	}
	if s.sender != nil {
		_ = s.sender.conn.Close()
	}
	s.pinged.Wait()
}

// serverLog passes the server's log on. What would end a server of its own is handed to whoever is starting it.
type serverLog struct {
	log   hclog.Logger
	fatal chan error
}

func (l serverLog) Noticef(f string, v ...any) { l.log.Trace(fmt.Sprintf(f, v...)) }
func (l serverLog) Debugf(f string, v ...any)  { l.Noticef(f, v...) }
func (l serverLog) Tracef(f string, v ...any)  { l.Noticef(f, v...) }
func (l serverLog) Errorf(f string, v ...any)  { l.log.Error(fmt.Sprintf(f, v...)) }

func (l serverLog) Warnf(f string, v ...any) {
	// These two advise against settings that were chosen here and that an operator cannot change.
	if !strings.HasPrefix(f, "Maximum payloads over") && !strings.HasPrefix(f, "Plaintext passwords") {
		l.log.Warn(fmt.Sprintf(f, v...))
	}
}

func (l serverLog) Fatalf(f string, v ...any) {
	l.Errorf(f, v...)
	select {
	case l.fatal <- fmt.Errorf(f, v...):
	default:
	}
}
