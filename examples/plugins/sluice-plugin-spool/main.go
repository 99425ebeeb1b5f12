// Command sluice-plugin-spool is an example of a sink. It writes each message to a file of its own.
package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sluice-gateway/sluice/sdk"
)

func main() { sdk.Serve(component) }

var component = sdk.NewSink("spool", newSpool).
	Summary("Writes each message to a file of its own.").
	TouchesMachine()

type parameters struct {
	Directory sdk.Path `json:"directory" jsonschema:"required" jsonschema_description:"Where the files go. It is created if missing."`
}

type spool struct{ directory string }

func newSpool(_ context.Context, p parameters) (*spool, error) {
	return &spool{directory: string(p.Directory)}, nil
}

// Write names the file after the message's key, so a message that is delivered again replaces itself. Trouble with the
// disk is never the message's fault, so every error is a passing one.
func (s *spool) Write(_ context.Context, m *sdk.Message) error {
	identity := sha256.Sum256(fmt.Appendf(nil, "%q%s", m.Lookup(sdk.MessageKey).Format(), m.Body))
	name := fmt.Sprintf("%x.msg", identity[:16])
	m.SetResult(&sdk.Message{Body: []byte(name), Type: sdk.String})
	return sdk.Passing(s.store(name, m.Body))
}

// store makes the file appear whole or not at all, and returns once it would survive a power cut.
func (s *spool) store(name string, body []byte) error {
	if err := os.MkdirAll(s.directory, 0o750); err != nil {
		return err
	}
	file, err := os.CreateTemp(s.directory, ".partial-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(body)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), filepath.Join(s.directory, name)); err != nil {
		return err
	}
	directory, err := os.Open(s.directory)
	if err != nil {
		return err
	}
	return errors.Join(directory.Sync(), directory.Close())
}
