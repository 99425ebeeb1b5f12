package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice-gateway/sluice/host/scaffold"
	"github.com/sluice-gateway/sluice/proto/pb"
)

func (a *app) new() *cobra.Command {
	var sdkPath string
	cmd := &cobra.Command{
		Use:     "new converter|sink|service DIR",
		Short:   "Start a plugin of your own",
		Long:    "Write a small Go project for a converter, sink or service type, with a test. Its README says how to build and use it.",
		Example: "  sluice new converter ./shout",
		Args:    takes(2, 2),
		ValidArgsFunction: func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 0 {
				return kinds, cobra.ShellCompDirectiveNoFileComp
			}
			return nil, cobra.ShellCompDirectiveFilterDirs
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			kind, dir := pb.Kind(pb.Kind_value["KIND_"+strings.ToUpper(args[0])]), args[1]
			if kind == pb.Kind_KIND_UNSPECIFIED {
				return usageError(cmd, fmt.Errorf("%q is not a kind of plugin", args[0]))
			}
			if err := scaffold.New(kind, dir, sdkPath); err != nil {
				return err
			}
			return a.result(map[string]string{"kind": kind.Name(), "dir": dir},
				"wrote a %s to %s; its README.md says how to test, build and try it", kind.Name(), dir)
		},
	}
	cmd.Flags().StringVar(&sdkPath, "sdk", "", "build on the SDK in `DIR`, a checkout of Sluice")
	_ = cmd.MarkFlagDirname("sdk")
	return cmd
}
