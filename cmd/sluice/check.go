package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/sluice-gateway/sluice/host"
	"github.com/sluice-gateway/sluice/host/config"
)

// verdict is the JSON form of a check.
type verdict struct {
	Valid  bool          `json:"valid"`
	Faults config.Faults `json:"faults"`
}

func (a *app) check() *cobra.Command {
	return a.local(&cobra.Command{
		Use:   "check -c FILE",
		Short: "Find every fault in a configuration, without touching a broker",
		Long: `Check a configuration and its plugins' parameters as "sluice run" would, without touching a broker.
Every fault is printed with its place and a remedy, and any fault makes the exit status 1.`,
		Example: "  sluice check -c sluice.yaml --plugin-dir ./plugins",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := interruptible(cmd)
			defer stop()
			if err := host.Check(ctx, a.host); err != nil {
				return a.reportFaults(err, a.out)
			}
			return a.result(verdict{Valid: true, Faults: config.Faults{}}, "%s is valid", a.host.ConfigFile)
		},
	}, true)
}

// reportFaults prints the faults of a configuration, one a line. Any other error, or none, it passes on.
func (a *app) reportFaults(err error, to *printer) error {
	faults, ok := errors.AsType[config.Faults](err)
	if !ok {
		return err
	}
	if a.json {
		return errors.Join(errReported, to.json(verdict{Faults: faults}), to.flush())
	}
	to.line("%v", faults)
	return errors.Join(errReported, to.flush())
}
