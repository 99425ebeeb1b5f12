// Sluice is an AMQP 1.0 gateway. This command is both the daemon and the client of its API, with a file per verb.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sluice-gateway/sluice/host"
)

// app is what the verbs share: the standard streams and the common flags.
type app struct {
	stdin  io.Reader
	stdout io.Writer
	out    *printer
	errs   *printer
	json   bool
	host   host.Options
	caFile string
}

// errReported fails a verb whose output has already said why.
var errReported = errors.New("failed")

func main() {
	os.Exit(execute(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

func execute(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{
		stdin: stdin, stdout: stdout,
		out:  &printer{w: bufio.NewWriterSize(stdout, 64<<10), terminal: isTerminal(stdout)},
		errs: &printer{w: bufio.NewWriter(stderr), terminal: isTerminal(stderr)},
	}
	root := a.root()
	root.SetArgs(args)
	root.SetErr(stderr)
	err := root.ExecuteContext(ctx)
	if flushed := a.out.flush(); err == nil {
		err = flushed
	}
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errReported):
	case a.json:
		text, _ := json.Marshal(map[string]string{"error": err.Error()})
		a.warn("%s", text)
	default:
		a.warn("sluice: %v", err)
	}
	return 1
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "sluice",
		Short: "An AMQP 1.0 gateway: from queues, through converters, to live topics and sinks",
		Long: `Sluice takes messages from AMQP 1.0 brokers, runs them through converters, and publishes them as live
topics or hands them to sinks.

Verbs that talk to a running host find it through its data directory, or through SLUICE_URL and SLUICE_TOKEN.`,
		Example:       "  sluice run -c sluice.yaml\n  sluice status\n  sluice sub '?prices//'",
		Version:       version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print JSON")
	root.SetOut(a.stdout)
	root.SetFlagErrorFunc(usageError)
	group := func(title string, verbs ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, verb := range verbs {
			verb.GroupID = title
			root.AddCommand(verb)
		}
	}
	group("Run", a.run(), a.check(), a.doctor(), a.try())
	group("Control", a.remote(a.status(), a.pause(), a.resume(), a.restart(), a.service(), a.sharedConfig())...)
	group("Topics", a.remote(a.topics(), a.sub(), a.history())...)
	group("Messages", a.remote(a.tap(), a.send(), a.get(), a.dlq(), a.find())...)
	group("Data", a.remote(a.backup())[0], a.restore())
	group("Plugins", a.plugins(), a.new())
	root.AddCommand(a.version())
	addCompletion(root)
	return root
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w\nusage: %s (more with --help)", err, cmd.UseLine())
}

// takes accepts from least to most arguments; a negative most sets no bound.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return usageError(cmd, errors.New("an argument is missing"))
		case most >= 0 && len(args) > most:
			return usageError(cmd, fmt.Errorf("unexpected argument %q", args[most]))
		}
		return nil
	}
}

// family makes a verb that only holds others. Left to itself, cobra would answer a wrong one with help and success.
func family(cmd *cobra.Command, members ...*cobra.Command) *cobra.Command {
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(members...)
	return cmd
}

// interruptible is for a verb that has something to finish on SIGINT or SIGTERM. The others just die of it.
func interruptible(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
}
