package main

import (
	"cmp"
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/sluice-gateway/sluice/host"
)

func (a *app) restore() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Bring a backup back, into a new data directory or cluster",
		Long: `Bring a backup back, before any host runs. "-" is standard input. It goes into a data directory that is empty or
missing, or, if the configuration has host.nats.url, into that cluster, which must have no data under the gateway's id.
A backup that is cut short or damaged is refused, and nothing of it is left.`,
		Example: "  sluice restore sluice.backup --data-dir /var/lib/sluice\n  sluice restore sluice.backup -c cluster.yaml",
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := interruptible(cmd)
			defer stop()
			context.AfterFunc(ctx, stop) // a second signal ends a wait for standard input
			file, err := a.open(args[0])
			if err != nil {
				return err
			}
			defer file.Close()
			a.host.DataDir = cmp.Or(a.host.DataDir, os.Getenv(dataDirEnv))
			count, place, err := host.Restore(ctx, a.host, file)
			if err != nil {
				return a.reportFaults(err, a.errs)
			}
			return a.result(count, "restored %s into %s", describeCount(count), place)
		},
	}
	cmd.Flags().StringVarP(&a.host.ConfigFile, "config", "c", "", "restore to where the configuration `FILE` keeps its data")
	cmd.Flags().StringVar(&a.host.DataDir, "data-dir", "", "restore into `DIR` (default $"+dataDirEnv+", or ./sluice-data)")
	_ = cmd.MarkFlagDirname("data-dir")
	return cmd
}
