package sinks

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sluice-gateway/sluice/sdk"
)

type execParameters struct {
	Command   []string              `json:"command" jsonschema:"required,minItems=1" jsonschema_description:"The program and its arguments, as they are: there is no shell and there are no placeholders. Its environment has SLUICE_MESSAGE_KEY, SLUICE_TOPIC, SLUICE_CONTENT_TYPE, SLUICE_PROPERTIES (a JSON object), and SLUICE_PROPERTY_name for each property whose name is all letters, digits and underscores."`
	TimeoutMs int64                 `json:"timeoutMs" jsonschema:"default=30000,minimum=1" jsonschema_description:"After this long the command and its children are killed, which is an outage."`
	Dir       sdk.Path              `json:"dir" jsonschema_description:"The working directory, where a relative path to the program also starts. Left out, it is the plugin's own."`
	Env       map[string]sdk.Secret `json:"env" jsonschema_description:"Further environment variables."`
}

type execSink struct {
	execParameters
	environment []string
	limit       int
}

func newExec(_ context.Context, p execParameters) (*execSink, error) {
	if len(p.Command) == 0 {
		return nil, errors.New("command is empty: list the program and its arguments")
	}
	if program := p.Command[0]; p.Dir != "" && strings.Contains(program, "/") && !filepath.IsAbs(program) {
		p.Command[0] = filepath.Join(string(p.Dir), program)
	}
	if _, err := exec.LookPath(p.Command[0]); err != nil {
		return nil, fmt.Errorf("command: its first item must be the program alone: %w", err)
	}
	// The variables that make this process a plugin are not for its children.
	environment := slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "SLUICE_") || strings.HasPrefix(v, "PLUGIN_")
	})
	for name, value := range p.Env {
		if !variableName.MatchString(name) || strings.ContainsRune(string(value), 0) {
			return nil, fmt.Errorf("env: %.40q cannot be set: use letters, digits and underscores for names, and no zero byte in values", name)
		}
		environment = append(environment, name+"="+string(value))
	}
	return &execSink{p, environment, sdk.HostLimits().MessageBytes}, nil
}

func (s *execSink) Write(ctx context.Context, m *sdk.Message) error {
	running, kill := context.WithTimeout(ctx, sdk.Milliseconds(s.TimeoutMs))
	defer kill()
	stdout, stderr := killingOutput{output{limit: s.limit}, kill}, lastBytes{}
	command := exec.CommandContext(running, s.Command[0], s.Command[1:]...)
	command.Dir, command.Env = string(s.Dir), slices.Concat(s.environment, variables(m))
	command.Stdin, command.Stdout, command.Stderr = bytes.NewReader(m.Body), &stdout, &stderr
	command.SysProcAttr = ownProcessGroup()
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	command.WaitDelay = time.Second // for a child that it left running, which keeps the pipes open
	if err := command.Start(); errors.Is(err, syscall.E2BIG) {
		return errors.New("the message's properties are too large for the command's environment")
	} else if err != nil {
		return sdk.Passing(err)
	}
	switch err := command.Wait(); {
	case stdout.err != nil:
		return stdout.err
	case command.ProcessState != nil && command.ProcessState.Success():
		m.SetResult(result(stdout.body, ""))
		return nil
	case ctx.Err() != nil:
		return sdk.Passing(ctx.Err())
	case running.Err() != nil:
		return sdk.Passing(fmt.Errorf("the command was killed after %d ms (timeoutMs)%s", s.TimeoutMs, stderr.reason()))
	default:
		return classifyExit(fmt.Errorf("%w%s", err, stderr.reason()))
	}
}

// exitTemporaryFailure is EX_TEMPFAIL of sysexits.h, by which a command asks to be tried again.
const exitTemporaryFailure = 75

// classifyExit blames the message only for a status that the command chose. A signal may have come from outside.
func classifyExit(err error) error {
	switch exit, ended := errors.AsType[*exec.ExitError](err); {
	case !ended || exit.ExitCode() == exitTemporaryFailure:
		return sdk.Passing(err)
	case !exit.Exited():
		return sdk.Uncertain(err)
	default:
		return err
	}
}

var variableName = regexp.MustCompile(`^\w+$`)

// variables describes m. The prefix keeps a sender from setting a variable that means something, such as PATH.
func variables(m *sdk.Message) []string {
	list := []string{
		"SLUICE_MESSAGE_KEY=" + m.Lookup(sdk.MessageKey).Format(),
		"SLUICE_TOPIC=" + m.Topic,
		"SLUICE_CONTENT_TYPE=" + contentTypeOf(m),
		"SLUICE_PROPERTIES=" + string(appendValues(nil, m.Properties())),
	}
	for name, value := range m.Properties() {
		if variableName.MatchString(name) {
			list = append(list, "SLUICE_PROPERTY_"+name+"="+value.Format())
		}
	}
	return slices.DeleteFunc(list, func(v string) bool { return strings.ContainsRune(v, 0) })
}

// killingOutput ends a command that writes past the limit.
type killingOutput struct {
	output
	kill func()
}

func (o *killingOutput) Write(p []byte) (int, error) {
	n, err := o.output.Write(p)
	if err != nil {
		o.kill()
	}
	return n, err
}

// lastBytes keeps the end of standard error, where the cause of a failure usually is.
type lastBytes []byte

func (l *lastBytes) Write(p []byte) (int, error) {
	const keep = 2048
	all := append(*l, p...)
	*l = all[:copy(all, all[max(len(all)-keep, 0):])]
	return len(p), nil
}

func (l *lastBytes) reason() string {
	if text := bytes.TrimSpace(*l); len(text) > 0 {
		return ": " + string(text)
	}
	return ""
}
