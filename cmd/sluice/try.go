package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice-gateway/sluice/host"
	"github.com/sluice-gateway/sluice/host/api"
	"github.com/sluice-gateway/sluice/host/config"
	"github.com/sluice-gateway/sluice/proto/pb"
)

type tryFlags struct {
	service, body, contentType, deadLetter string
	converters, properties                 []string
}

func (a *app) try() *cobra.Command {
	var f tryFlags
	cmd := &cobra.Command{
		Use:   "try [FILE]",
		Short: "Run a sample message, or a dead letter, through a chain",
		Long: `Run one message through a chain of converters and show each stage. Nothing is published, and no sink runs.

The chain is a service's (-c FILE --service NAME) or the --converter flags in order. The message is FILE, standard
input, --body, or a dead letter fetched from the running host, where it stays. A failure makes the exit status 1.`,
		Example: `  sluice try --body '{"price":4}' --converter '$TextMessageToJSONConverter' --converter '$JQ={"query":".price"}'
  sluice try -c sluice.yaml --service orders --property region=eu order.xml
  sluice try -c changed.yaml --dead-letter orders`,
		Args: takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			trial, err := f.chain(a.host.ConfigFile)
			if err != nil {
				return usageError(cmd, err)
			}
			if len(args) > 0 && (cmd.Flags().Changed("body") || f.deadLetter != "") {
				return usageError(cmd, errors.New("give one of FILE, --body and --dead-letter"))
			}
			if service, id, _ := strings.Cut(f.deadLetter, "/"); service != "" {
				trial.Raw, err = a.rawDeadLetter(cmd.Context(), service, id)
			} else {
				trial.Message, err = a.sample(cmd, f, args)
			}
			if err != nil {
				return err
			}
			ctx, stop := interruptible(cmd)
			defer stop()
			steps, err := host.Try(ctx, a.host, trial)
			if err != nil {
				return a.reportFaults(err, a.errs)
			}
			return a.printSteps(steps)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.service, "service", "", "use the chain of the service `NAME` in -c FILE (default: its only one)")
	flags.StringArrayVar(&f.converters, "converter", nil, "add `NAME[=JSON]`, a converter and its parameters, to the chain (repeatable)")
	flags.StringVar(&f.body, "body", "", "the message's body, as `TEXT`")
	flags.StringVar(&f.contentType, "content-type", "", "the message's content `TYPE`")
	flags.StringArrayVar(&f.properties, "property", nil, "a property of the message, as `NAME=VALUE` (repeatable)")
	flags.StringVar(&f.deadLetter, "dead-letter", "", "use a dead letter of `SERVICE[/ID]`, the first if there is no ID")
	cmd.MarkFlagsMutuallyExclusive("service", "converter")
	for _, other := range []string{"body", "content-type", "property"} {
		cmd.MarkFlagsMutuallyExclusive("dead-letter", other)
	}
	_ = cmd.RegisterFlagCompletionFunc("service", a.completeService)
	_ = cmd.RegisterFlagCompletionFunc("dead-letter", a.completeService)
	return a.remote(a.local(cmd, false))[0]
}

func (f tryFlags) chain(configFile string) (host.Trial, error) {
	var trial host.Trial
	for _, converter := range f.converters {
		name, parameters, given := strings.Cut(converter, "=")
		if name == "" {
			return trial, errors.New("a --converter has no name; put a name that starts with $ in single quotes")
		}
		if given && !json.Valid([]byte(parameters)) {
			return trial, fmt.Errorf("the parameters of %s are not JSON: %s", name, parameters)
		}
		trial.Converters = append(trial.Converters, config.NewComponent(name, cmp.Or(parameters, "{}"), "--converter "+name))
	}
	if len(trial.Converters) > 0 {
		return trial, nil
	}
	owner, _, _ := strings.Cut(f.deadLetter, "/")
	if trial.Service = cmp.Or(f.service, owner); configFile == "" {
		return trial, errors.New("name a chain with -c FILE --service NAME, or with --converter")
	}
	return trial, nil
}

// sample makes text of a bare --body, and of anything else bytes, as most publishers send them.
func (a *app) sample(cmd *cobra.Command, f tryFlags, args []string) (*pb.Message, error) {
	properties, err := parseProperties(f.properties)
	if err != nil {
		return nil, err
	}
	m := &pb.Message{Type: pb.Type_TYPE_BINARY, ContentType: f.contentType, Metadata: &pb.Metadata{Properties: map[string]*pb.Value{}}}
	for name, value := range properties {
		m.Metadata.Properties[name] = pb.Text(value)
	}
	switch {
	case cmd.Flags().Changed("body"):
		m.Body = []byte(f.body)
		if f.contentType == "" {
			m.Type = pb.Type_TYPE_STRING
		}
	case len(args) > 0:
		m.Body, err = a.read(args[0])
	case isTerminal(a.stdin):
		err = usageError(cmd, errors.New("give a message: FILE, standard input, --body or --dead-letter"))
	default:
		m.Body, err = a.read("-")
	}
	return m, err
}

func (a *app) rawDeadLetter(ctx context.Context, service, id string) ([]byte, error) {
	c, err := a.connect()
	if err != nil {
		return nil, err
	}
	if id == "" {
		first, err := c.deadLetters(ctx, service, url.Values{"limit": {"1"}})
		if err != nil {
			return nil, err
		}
		if len(first) == 0 {
			return nil, fmt.Errorf("%s has no dead letters", service)
		}
		id = first[0].ID
	}
	var letter api.DeadLetter
	err = c.call(ctx, request{path: servicePath(service, "dead-letters", id)}, &letter)
	return letter.RawBase64, err
}

type step struct {
	Name     string        `json:"name"`
	Messages []api.Message `json:"messages"`
	Error    string        `json:"error,omitempty"`
}

func (a *app) printSteps(steps []host.Step) (outcome error) {
	shown := make([]step, len(steps))
	for i, s := range steps {
		shown[i] = step{s.Name, api.ShowAll(s.Messages), s.Error}
		if s.Error != "" {
			outcome = errReported
		}
	}
	if a.json {
		return errors.Join(outcome, a.out.json(map[string][]step{"steps": shown}))
	}
	for _, s := range shown {
		a.printStep(s)
	}
	return outcome
}

func (a *app) printStep(s step) {
	switch {
	case s.Error != "":
		a.out.line("%s: failed: %s", s.Name, strings.TrimPrefix(s.Error, s.Name+": "))
	case len(s.Messages) == 0:
		a.out.line("%s: skipped", s.Name)
	case len(s.Messages) == 1:
		a.out.line("%s", s.Name)
	default:
		a.out.line("%s: %s", s.Name, plural(len(s.Messages), "message"))
	}
	for _, m := range s.Messages {
		a.out.message(m)
	}
}
