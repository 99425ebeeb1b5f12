package plugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	goplugin "github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"
	"google.golang.org/grpc/status"

	"github.com/sluice-gateway/sluice/proto/pb"
)

const (
	// startTimeout covers the handshake and Describe.
	startTimeout = 15 * time.Second
	// stopTimeout is how long a process has to close its instances and exit.
	stopTimeout = 3 * time.Second
	// shutdownGrace is the wait between go-plugin's shutdown call, which only Go plugins know, and SIGTERM.
	shutdownGrace = 50 * time.Millisecond
)

var (
	errClosed       = errors.New("the host is stopping")
	errStartTimeout = fmt.Errorf("it did not shake hands and describe itself within %v", startTimeout)
)

// launch starts a process. The registry owns it from then on, and ends it at Close if nobody has before.
func (b *binary) launch(ctx context.Context, program *program) (*process, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, errStartTimeout)
	defer cancel()
	defer context.AfterFunc(b.registry.ctx, cancel)()

	p := newProcess(b, program)
	started := make(chan error)
	if !b.registry.spawn(func() { p.live(ctx, started) }) {
		return nil, errClosed
	}
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// live is the whole life of a process. ctx bounds only its start.
func (p *process) live(ctx context.Context, started chan<- error) {
	var socketDir string
	client := goplugin.NewClient(&goplugin.ClientConfig{
		HandshakeConfig:  goplugin.HandshakeConfig{ProtocolVersion: pb.ProtocolVersion, MagicCookieKey: pb.CookieKey, MagicCookieValue: pb.CookieValue},
		Plugins:          goplugin.PluginSet{},
		AllowedProtocols: []goplugin.Protocol{goplugin.ProtocolGRPC},
		SkipHostEnv:      true,
		UnixSocketConfig: &goplugin.UnixSocketConfig{TempDir: p.binary.registry.sockets.path},
		RunnerFunc: func(_ hclog.Logger, handshake *exec.Cmd, dir string) (runner.Runner, error) {
			p.child.env, socketDir = slices.Concat(p.binary.registry.env, handshake.Env), dir
			return p.child, nil
		},
		Logger:          hclog.NewNullLogger(),
		SyncStdout:      &lines{each: p.child.output.line},
		SyncStderr:      &lines{each: p.child.output.line},
		GRPCDialOptions: pb.DialOptions(),
	})
	defer func() { _ = os.RemoveAll(socketDir) }() // else it goes with the directory above

	detach := context.AfterFunc(ctx, p.child.kill)
	connection, err := p.connect(ctx, client)
	if !detach() {
		err = context.Cause(ctx)
	}
	if err != nil {
		started <- p.explainStart(ctx, err)
	} else {
		close(started)
		p.watch()
		p.stop(connection)
	}
	// go-plugin's own Kill waits for a frozen plugin for ever, so it is left only the tidying up.
	p.child.kill()
	client.Kill()
}

func (p *process) connect(ctx context.Context, client *goplugin.Client) (goplugin.ClientProtocol, error) {
	connection, err := client.Client()
	if err != nil {
		return nil, err
	}
	p.conn = connection.(*goplugin.GRPCClient).Conn
	p.plugin = pb.NewPluginClient(p.conn)
	if p.program.description != nil {
		return connection, nil
	}
	description, err := p.plugin.Describe(ctx, &pb.DescribeRequest{})
	if err != nil {
		return nil, errors.New("it does not describe itself: " + status.Convert(err).Message())
	}
	p.program.description = description
	return connection, checkDescription(description)
}

// explainStart prefers the way that the child died to go-plugin's guess.
func (p *process) explainStart(ctx context.Context, err error) error {
	if p.child.pid == 0 || ctx.Err() != nil {
		return err
	}
	p.child.kill()
	<-p.child.exited
	if death := p.child.death(); death.kind == crashed {
		return fmt.Errorf("it is incomplete, broken or not a Sluice plugin: %w", death)
	}
	return err
}

// stop ends a process in good order, and by force if that takes too long.
func (p *process) stop(connection goplugin.ClientProtocol) {
	defer time.AfterFunc(stopTimeout, p.child.kill).Stop()
	if p.failed.Err() == nil {
		p.closeEach(func(*Instance) bool { return true })
	}
	p.fail(&fault{kind: killed, text: "the host has stopped it"})
	_ = connection.Close() // the signals below deal with a plugin that did not hear
	select {
	case <-p.child.exited:
	case <-time.After(shutdownGrace):
		p.child.signal(syscall.SIGTERM)
		<-p.child.exited
	}
}
