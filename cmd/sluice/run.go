package main

import (
	"cmp"
	"os"

	"github.com/spf13/cobra"

	"github.com/sluice-gateway/sluice/host"
)

func (a *app) run() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run -c FILE",
		Short: "Run the gateway",
		Long: `Run the gateway until SIGINT or SIGTERM, then finish what is in flight and exit 0.
The file is reloaded when it changes, and on SIGHUP. Flags override its host section. --json is --log-format json.`,
		Example: "  sluice run -c sluice.yaml --data-dir /var/lib/sluice",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := interruptible(cmd)
			defer stop()
			a.host.DataDir = cmp.Or(a.host.DataDir, os.Getenv(dataDirEnv))
			if a.json {
				a.host.LogFormat = "json"
			}
			return a.reportFaults(host.Run(ctx, a.host), a.errs)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&a.host.Listen, "listen", "", "serve the API on `ADDR` (default 127.0.0.1:8085)")
	flags.StringVar(&a.host.DataDir, "data-dir", "", "keep topics and state in `DIR` (default $"+dataDirEnv+", or ./sluice-data)")
	flags.StringVar(&a.host.LogLevel, "log-level", "", "log from `LEVEL` up: trace, debug, info, warn or error (default info)")
	flags.StringVar(&a.host.LogFormat, "log-format", "", "the log's `FORMAT`: text or json (default text)")
	_ = cmd.MarkFlagDirname("data-dir")
	return a.local(cmd, true)
}
