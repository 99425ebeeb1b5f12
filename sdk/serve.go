package sdk

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// Version is the plugin's version in `sluice plugins`. Left empty, it is the one that the Go tool stamped on the build.
var Version string

// Log gives a logger whose lines appear in the host's log.
func Log() hclog.Logger { return logger }

// The logger holds on to the real standard error, which go-plugin replaces.
var logger = hclog.New(&hclog.LoggerOptions{Level: hclog.Debug, Output: os.Stderr, JSONFormat: true})

// Serve runs the plugin until the host ends it. Started by hand, it prints a description of its components instead.
func Serve(components ...*Component) {
	if err := serve(components); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func serve(components []*Component) error {
	if os.Getenv(pb.CookieKey) != pb.CookieValue {
		return describe(NewServer(nil, components...))
	}
	host, err := grpc.NewClient("unix://"+os.Getenv(pb.HostSocketEnv), append(pb.DialOptions(), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	if err != nil {
		return err
	}
	keepMemoryLimitFromCommands()
	go exitWithParent()
	// A plugin keeps so little that the collector would run every few batches. Pages that are never touched cost no
	// memory, and count as heap.
	defer runtime.KeepAlive(make([]byte, 8<<20))
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: plugin.HandshakeConfig{ProtocolVersion: pb.ProtocolVersion, MagicCookieKey: pb.CookieKey, MagicCookieValue: pb.CookieValue},
		Plugins:         plugin.PluginSet{"sluice": registration{server: NewServer(host, components...)}},
		Logger:          hclog.NewNullLogger(),
		GRPCServer: func(options []grpc.ServerOption) *grpc.Server {
			return grpc.NewServer(append(options, pb.ServerOptions()...)...)
		},
	})
	return host.Close()
}

func describe(server pb.PluginServer) error {
	description, err := server.Describe(context.Background(), &pb.DescribeRequest{})
	if err != nil {
		return err
	}
	fmt.Fprintln(os.Stderr, "This is a Sluice plugin. Put it in a plugin directory, and the host will run it.")
	_, err = fmt.Println(protojson.Format(description))
	return err
}

// exitWithParent ends the plugin, and any command that it started, when the host has been killed.
func exitWithParent() {
	for parent := os.Getppid(); os.Getppid() == parent; {
		time.Sleep(500 * time.Millisecond)
	}
	_ = syscall.Kill(-os.Getpid(), syscall.SIGKILL) // the host made this process the leader of a group
	os.Exit(1)
}

var buildVersion = sync.OnceValue(func() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "(devel)" && info.Main.Version != "" {
		return info.Main.Version
	}
	return "dev"
})

func version() string {
	if Version != "" {
		return Version
	}
	return buildVersion()
}

// registration puts the server into go-plugin.
type registration struct {
	plugin.NetRPCUnsupportedPlugin
	server pb.PluginServer
}

func (r registration) GRPCServer(_ *plugin.GRPCBroker, s *grpc.Server) error {
	pb.RegisterPluginServer(s, r.server)
	return nil
}

func (registration) GRPCClient(_ context.Context, _ *plugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return pb.NewPluginClient(conn), nil
}
