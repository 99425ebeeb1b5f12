package datadir

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// oldServer is a NATS server inside this process, with no port, on a copy of the files of format 1.
type oldServer struct {
	nats *server.Server

	mu       sync.Mutex
	warnings []string
}

func startOldServer(dir string) (_ *oldServer, err error) {
	account := server.NewAccount(oldAccount)
	s := &oldServer{}
	s.nats, err = server.NewServer(&server.Options{
		DontListen: true, NoSigs: true, JetStream: true, StoreDir: dir, JetStreamMaxStore: math.MaxInt64 / 2,
		MaxPayload: 64 << 20, MaxPending: 256 << 20,
		Accounts: []*server.Account{account}, Users: []*server.User{{Username: oldAccount, Account: account}}, NoAuthUser: oldAccount,
	})
	if err != nil {
		return nil, err
	}
	s.nats.SetLogger(s, false, false)
	s.nats.Start()
	if !s.nats.JetStreamEnabled() || !s.nats.ReadyForConnections(time.Minute) {
		err = errors.New(s.said(""))
	} else if account, err = s.nats.LookupAccount(oldAccount); err == nil {
		err = account.EnableJetStream(nil, nil)
	}
	if err != nil {
		s.close()
		return nil, fmt.Errorf("open the JetStream files: %w", err)
	}
	return s, nil
}

func (s *oldServer) option() nats.Option { return nats.InProcessServer(s.nats) }

// has tells whether the server has opened a stream.
func (s *oldServer) has(ctx context.Context, stream string) (bool, error) {
	conn, err := nats.Connect("", s.option())
	if err != nil {
		return false, err
	}
	defer conn.Close()
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(time.Minute))
	if err != nil {
		return false, err
	}
	if _, err = js.Stream(ctx, stream); errors.Is(err, jetstream.ErrStreamNotFound) {
		return false, nil
	}
	return err == nil, err
}

func (s *oldServer) close() {
	s.nats.Shutdown()
	s.nats.WaitForShutdown()
}

// said gives the server's warnings that contain a text.
func (s *oldServer) said(text string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var found []string
	for _, warning := range s.warnings {
		if strings.Contains(warning, text) {
			found = append(found, warning)
		}
	}
	return strings.Join(found, "; ")
}

func (s *oldServer) Warnf(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.warnings = append(s.warnings, strings.TrimSpace(fmt.Sprintf(format, args...)))
}

func (s *oldServer) Errorf(format string, args ...any) { s.Warnf(format, args...) }
func (s *oldServer) Fatalf(format string, args ...any) { s.Warnf(format, args...) }
func (s *oldServer) Noticef(string, ...any)            {}
func (s *oldServer) Debugf(string, ...any)             {}
func (s *oldServer) Tracef(string, ...any)             {}
