package main

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/host/service"
)

const completionTimeout = time.Second

// addCompletion adds cobra's own verb, with an example like the others.
func addCompletion(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	if cmd, _, err := root.Find([]string{"completion"}); err == nil {
		cmd.Short = "Print a script that completes verbs, flags and service names"
		cmd.Example = "  source <(sluice completion bash)"
	}
}

// completeService offers service names for a first argument, and nothing for the rest.
func (a *app) completeService(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	var offers []string
	if len(args) == 0 {
		for _, name := range a.serviceNames(cmd.Context()) {
			if strings.HasPrefix(name, prefix) {
				offers = append(offers, oneLine(name))
			}
		}
	}
	return offers, cobra.ShellCompDirectiveNoFileComp
}

func (a *app) completeServiceThenFiles(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	return a.completeService(cmd, args, prefix)
}

// serviceNames asks the host, or else the configuration file. A completion has nowhere to show an error.
func (a *app) serviceNames(ctx context.Context) (names []string) {
	ctx, cancel := context.WithTimeout(ctx, completionTimeout)
	defer cancel()
	if c, err := a.connect(); err == nil {
		services, _ := list[service.Status](ctx, c, request{path: "/services"}, "services")
		for _, s := range services {
			names = append(names, s.Name)
		}
	}
	if len(names) > 0 || a.host.ConfigFile == "" {
		return names
	}
	if loaded, _ := config.Load(a.host.ConfigFile); loaded != nil {
		for _, s := range loaded.Services {
			names = append(names, s.Name)
		}
	}
	return names
}
