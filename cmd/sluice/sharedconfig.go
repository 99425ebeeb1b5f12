package main

import (
	"context"
	"net/http"

	"github.com/spf13/cobra"
)

func (a *app) sharedConfig() *cobra.Command {
	put := func(verb, short string, precondition map[string]string) *cobra.Command {
		return &cobra.Command{
			Use:     verb + " FILE",
			Short:   short,
			Long:    short + `. FILE, or - for standard input, holds one entry of "sharedConfigs" in JSON or YAML.`,
			Example: "  sluice shared-config " + verb + " broker.yaml",
			Args:    takes(1, 1),
			RunE: a.withHost(func(ctx context.Context, c *client, args []string) error {
				name, document, err := a.namedDocument(args[0], "sharedConfigName")
				if err != nil {
					return err
				}
				r := request{method: http.MethodPut, path: apiPath("shared-configs", name), header: precondition, body: document}
				return a.confirm(ctx, c, r, "saved "+name)
			}),
		}
	}
	remove := &cobra.Command{
		Use:               "rm NAME",
		Short:             "Remove a shared configuration that no service uses",
		Example:           "  sluice shared-config rm broker",
		Args:              takes(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.withHost(func(ctx context.Context, c *client, args []string) error {
			return a.confirm(ctx, c, request{method: http.MethodDelete, path: apiPath("shared-configs", args[0])}, "removed "+args[0])
		}),
	}
	return family(&cobra.Command{
		Use:     "shared-config",
		Short:   "Add, change and remove shared broker connections while the host runs",
		Example: "  sluice shared-config add broker.yaml",
	},
		put("add", "Add a shared configuration", onlyAdd),
		put("update", "Change a shared configuration, and restart the services that use it", onlyChange),
		remove,
	)
}
