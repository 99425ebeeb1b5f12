package main

import (
	"runtime"

	"github.com/spf13/cobra"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// version is set by the build: -ldflags "-X main.version=…".
var version = "dev"

func (a *app) version() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  sluice version --json",
		Args:    takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			platform := runtime.GOOS + "/" + runtime.GOARCH
			return a.result(
				map[string]any{"version": version, "pluginProtocol": pb.ProtocolVersion, "go": runtime.Version(), "platform": platform},
				"sluice %s (plugin protocol %d, %s, %s)", version, pb.ProtocolVersion, runtime.Version(), platform)
		},
	}
}
