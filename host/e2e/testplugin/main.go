// Command testplugin is a plugin that does what its messages say, well or badly.
//
// The tests make many binaries of one build by appending a line to it: a version, then the components to serve.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-gateway/sluice/sdk"
)

func main() {
	words := strings.Fields(lastLine())
	sdk.Version = words[0]
	var components []*sdk.Component
	for _, name := range words[1:] {
		switch name {
		case "ledger":
			components = append(components, sdk.NewSink(name, newLedger))
		case "FETCHER":
			components = append(components, sdk.NewService(name, newFetcher))
		default:
			components = append(components, sdk.NewConverter(name, newPuppet).Summary("Obeys its messages."))
		}
	}
	sdk.Serve(components...)
}

func lastLine() string {
	self := must(os.Open(must(os.Executable())))
	defer self.Close()
	must(self.Seek(-200, io.SeekEnd))
	tail := must(io.ReadAll(self))
	return string(tail[bytes.LastIndexByte(tail, '\n')+1:])
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type puppetParameters struct {
	Sign    bool     `json:"sign" jsonschema_description:"Add the version to each body."`
	BlockOn sdk.Path `json:"blockOn" jsonschema_description:"The constructor creates this file with a line in it, and waits until it is empty."`
}

func newPuppet(_ context.Context, p puppetParameters) (sdk.Func, error) {
	if sdk.Version == "picky" {
		return nil, errors.New("no parameters will do")
	}
	if p.BlockOn != "" {
		blockOn(string(p.BlockOn))
	}
	return func(_ context.Context, m *sdk.Message) error {
		if p.Sign {
			defer func() { m.Body = fmt.Appendf(nil, "%s %s", m.Body, sdk.Version) }()
		}
		return obey(m)
	}, nil
}

func blockOn(path string) {
	if file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		must(file.WriteString("blocked\n"))
		_ = file.Close()
	}
	for must(os.Stat(path)).Size() > 0 {
		time.Sleep(10 * time.Millisecond)
	}
}

func obey(m *sdk.Message) error {
	var verb, argument string
	_, _ = fmt.Sscan(string(m.Body[:min(len(m.Body), 1000)]), &verb, &argument) // either may be missing
	switch {
	case verb == "exit" || sdk.Version == "dying":
		os.Exit(3)
	case verb == "hang":
		_ = os.WriteFile(argument, nil, 0o600) // tells the test, if it has named a file
		select {}
	case verb == "panic":
		panic("as told")
	case verb == "needs" && argument != sdk.Version:
		return errors.New("this version cannot read it")
	case verb == "sleep":
		time.Sleep(must(time.ParseDuration(argument)))
	case verb == "noise":
		fmt.Println(strings.Repeat("x", 1<<20))
		fmt.Fprint(os.Stderr, strings.Repeat("noise\n", 5000))
	case verb == "env":
		m.Body = []byte(argument + "=" + os.Getenv(argument))
	case verb == "grow":
		m.Body = bytes.Repeat([]byte("x"), must(strconv.Atoi(argument)))
	}
	return nil
}

// ledger writes a line for each message: its body, or the checksum of a long one, and the version.
type ledger struct {
	Path sdk.Path `json:"path" jsonschema:"required"`
}

func newLedger(_ context.Context, l ledger) (ledger, error) { return l, nil }

func (l ledger) Write(_ context.Context, m *sdk.Message) error {
	file, err := os.OpenFile(string(l.Path), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return sdk.Passing(err)
	}
	defer file.Close()
	if err := obey(m); err != nil {
		return err
	}
	if len(m.Body) > 1000 {
		m.Body = fmt.Append(nil, crc32.ChecksumIEEE(m.Body))
	}
	_, err = fmt.Fprintf(file, "%s %s\n", m.Body, sdk.Version)
	return sdk.Passing(err)
}

// fetcher takes bodies into its process, adds the version to the short ones, and hands them back to the host. It
// settles the body "unprocessed" as it is.
type fetcher struct {
	Queue string `json:"sourceName" jsonschema:"required"`
	Topic string `json:"diffusionTopicTemplate"`
}

func newFetcher(_ context.Context, f fetcher) (fetcher, error) { return f, nil }

func (f fetcher) Plan() *sdk.Plan {
	return &sdk.Plan{Source: &sdk.Source{Name: f.Queue}, TopicTemplate: f.Topic, OnError: sdk.DeadLetter}
}

func (f fetcher) Run(ctx context.Context, host *sdk.Host) error {
	consumer, err := host.Open(f.Plan().Source)
	for err == nil && ctx.Err() == nil {
		err = pass(host, consumer)
	}
	return err
}

func pass(host *sdk.Host, consumer *sdk.Consumer) error {
	deliveries, _, err := consumer.Fetch(sdk.FetchOptions{Max: 20, Wait: sdk.Forever, Bodies: true, KeepCredit: true})
	if err != nil {
		return err
	}
	var parts []*sdk.Delivery
	for i, d := range deliveries {
		if string(d.Message.Body) == "unprocessed" {
			continue
		}
		if len(d.Message.Body) < 1000 {
			d.Message.Body = fmt.Appendf(nil, "%s %s", d.Message.Body, sdk.Version)
		}
		deliveries[i] = d.Part(d.Message)
		parts = append(parts, deliveries[i])
	}
	if err := host.Process(sdk.ProcessOptions{}, parts...); err != nil {
		return err
	}
	return host.Settle(deliveries...)
}
