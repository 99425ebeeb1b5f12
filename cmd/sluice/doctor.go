package main

import (
	"github.com/spf13/cobra"

	"github.com/sluice-gateway/sluice/host"
)

func (a *app) doctor() *cobra.Command {
	return a.local(&cobra.Command{
		Use:   "doctor -c FILE",
		Short: "Check a configuration against the live brokers",
		Long: `Ask the live brokers whether each service could run: reachable, permitted, and any delivery limit.
Nothing is consumed or created. An error makes the exit status 1; a warning does not.`,
		Example: "  sluice doctor -c sluice.yaml",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := interruptible(cmd)
			defer stop()
			findings, err := host.Doctor(ctx, a.host)
			if err != nil {
				return a.reportFaults(err, a.out)
			}
			return a.printFindings(findings)
		},
	}, true)
}

func (a *app) printFindings(findings []host.Finding) (outcome error) {
	var rows [][]string
	objects := []map[string]string{}
	for _, f := range findings {
		rows = append(rows, []string{f.Level, f.Service, f.Text})
		objects = append(objects, map[string]string{"level": f.Level, "service": f.Service, "text": f.Text})
		if f.Level == "error" {
			outcome = errReported
		}
	}
	if !a.json {
		a.out.table("LEVEL SERVICE FINDING", rows)
	} else if err := a.out.json(map[string]any{"findings": objects}); err != nil {
		return err
	}
	return outcome
}
