package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

const (
	hostAccount   = "SLUICE"
	readerAccount = "READERS"
	readerName    = "reader"
	// headerRoom is what a message needs beside its value.
	headerRoom = 64 << 10
)

// embedded is a NATS server inside this process, and the lock on its directory.
type embedded struct {
	lock *os.File
	nats *server.Server
}

func (n *Node) embed(ctx context.Context) error {
	lock, err := claimDirectory(n.config.DataDir)
	if err != nil {
		return err
	}
	n.server = &embedded{lock: lock}
	password := rand.Text()
	options, err := serverOptions(n.config, password)
	if err != nil {
		return err
	}
	if err := n.server.start(options, n.log.Named("nats")); err != nil {
		return fmt.Errorf("start the topic server: %w", err)
	}
	if n.config.Listen != "" {
		if err := n.admitReaders(); err != nil {
			return fmt.Errorf("open the topic server to readers: %w", err)
		}
	}
	err = n.connect("", nats.InProcessServer(n.server.nats), nats.UserInfo(hostAccount, password), nats.WriteBufferSize(256<<10))
	if err != nil {
		return fmt.Errorf("connect to the topic server: %w", err)
	}
	_, err = n.state.table.open(ctx)
	return err
}

// claimDirectory locks a data directory for as long as the file stays open, which a crash also ends.
func claimDirectory(dir string) (_ *os.File, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("create the data directory: %w", err)
	}
	file, err := os.OpenFile(filepath.Join(dir, "format"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("open the data directory: %w", err)
	}
	defer func() {
		if err != nil {
			_ = file.Close()
		}
	}()
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, fmt.Errorf("the data directory %s is in use by another Sluice host: stop that one, or choose another with --data-dir", dir)
	} else if err != nil {
		return nil, fmt.Errorf("lock the data directory %s: %w", dir, err)
	}
	stamp, err := io.ReadAll(io.LimitReader(file, 64))
	if err != nil {
		return nil, err
	}
	switch found := strings.TrimSpace(string(stamp)); found {
	case format:
		return file, nil
	case "":
		_, err = file.WriteString(format + "\n")
		return file, errors.Join(err, file.Sync())
	default:
		return nil, fmt.Errorf("the data directory %s has format %q and this release reads format %s: run the release that wrote it", dir, found, format)
	}
}

func serverOptions(c Config, password string) (*server.Options, error) {
	host, readers := server.NewAccount(hostAccount), server.NewAccount(readerAccount)
	payload := min(max(c.MaxPayload, 16<<20), 32<<20) + headerRoom
	o := &server.Options{
		ServerName:             "sluice",
		DontListen:             c.Listen == "",
		NoSigs:                 true,
		JetStream:              true,
		DisableJetStreamBanner: true,
		StoreDir:               c.DataDir,
		SyncAlways:             true,
		JetStreamLimits:        server.JSLimitOpts{MaxBatchSize: LargestBatch},
		JetStreamMaxStore:      c.MaxStoreBytes,
		MaxPayload:             int32(payload),
		MaxPending:             256 << 20,
		Accounts:               []*server.Account{host, readers},
		Users:                  []*server.User{{Username: hostAccount, Password: password, Account: host}},
	}
	if c.Listen == "" {
		return o, nil
	}
	if c.ListenPassword == "" {
		return nil, errors.New("host.nats.listen needs a password")
	}
	address, port, err := net.SplitHostPort(c.Listen)
	if err == nil {
		o.Port, err = strconv.Atoi(port)
	}
	if err != nil {
		return nil, fmt.Errorf("host.nats.listen is %q: write HOST:PORT", c.Listen)
	}
	if o.Host = address; o.Port == 0 {
		o.Port = server.RANDOM_PORT
	}
	o.Users = append(o.Users, &server.User{
		Username: readerName, Password: c.ListenPassword, Account: readers,
		Permissions: &server.Permissions{Publish: &server.SubjectPermission{Allow: []string{"$JS.API.DIRECT.GET.>"}}},
	})
	return o, nil
}

func (e *embedded) start(options *server.Options, log hclog.Logger) (err error) {
	if e.nats, err = server.NewServer(options); err != nil {
		return err
	}
	logger := serverLog{log, make(chan error, 1)}
	e.nats.SetLogger(logger, false, false)
	e.nats.Start()
	for ready := false; !ready; {
		ready = e.nats.ReadyForConnections(50 * time.Millisecond)
		select {
		case err := <-logger.fatal:
			return err
		default:
		}
	}
	account, err := e.nats.LookupAccount(hostAccount)
	if err != nil {
		return err
	}
	return account.EnableJetStream(nil, nil)
}

// admitReaders shows the readers' account the live updates and the last values. Permissions alone would not do: in the
// host's account, a reader could name a topic as its reply subject and have the server write to it.
func (n *Node) admitReaders() error {
	host, err := n.server.nats.LookupAccount(hostAccount)
	if err != nil {
		return err
	}
	readers, err := n.server.nats.LookupAccount(readerAccount)
	if err != nil {
		return err
	}
	updates, values := n.Subject("live.topic.>"), "$JS.API.DIRECT.GET.*."+n.Subject("store.*.topic.>")
	n.log.Info("NATS clients can read topics", "address", n.ListenAddress(), "user", readerName)
	return errors.Join(
		host.AddStreamExport(updates, nil), readers.AddStreamImport(host, updates, ""),
		host.AddServiceExport(values, nil), readers.AddServiceImport(host, values, values),
	)
}

// ListenAddress is where NATS clients reach the embedded server, or "".
func (n *Node) ListenAddress() string {
	if n.server == nil || n.config.Listen == "" {
		return ""
	}
	return n.server.nats.Addr().String()
}

func (e *embedded) close() {
	if e.nats != nil {
		e.nats.Shutdown()
		e.nats.WaitForShutdown()
	}
	_ = e.lock.Close()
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
