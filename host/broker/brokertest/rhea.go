package brokertest

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
)

// Message is a message as rhea sends and sees it. Numbers in it come back as float64.
type Message struct {
	// The body is an amqp-value, or else a data section.
	Value any    `json:"value,omitempty"`
	Data  []byte `json:"data,omitempty"`

	MessageID     ID             `json:"messageId,omitzero"`
	CorrelationID ID             `json:"correlationId,omitzero"`
	ReplyTo       string         `json:"replyTo,omitempty"`
	Subject       string         `json:"subject,omitempty"`
	ContentType   string         `json:"contentType,omitempty"`
	GroupID       string         `json:"groupId,omitempty"`
	Durable       bool           `json:"durable,omitempty"`
	Priority      int            `json:"priority,omitempty"`
	Properties    map[string]any `json:"properties,omitempty"`
	Annotations   map[string]any `json:"annotations,omitempty"`
}

// ID is a message id or correlation id. Type is string, ulong, uuid or binary, whose Value is hexadecimal.
type ID struct {
	Type  string `json:"type"`
	Value string `json:"value"`
}

// Texts makes a message of each string.
func Texts(bodies ...string) (messages []Message) {
	for _, body := range bodies {
		messages = append(messages, Message{Value: body})
	}
	return messages
}

func node(ctx context.Context, t testing.TB, script string) *exec.Cmd {
	t.Helper()
	dir := packageDir()
	if _, err := os.Stat(filepath.Join(dir, "node_modules", "rhea")); err != nil {
		t.Fatalf("rhea is not installed; use `make test`, or run `npm ci` in %s", dir)
	}
	cmd := exec.CommandContext(ctx, "node", filepath.Join(dir, script))
	cmd.Stderr = t.Output()
	return cmd
}

func packageDir() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Dir(file)
}

// RheaSend sends messages with rhea to an address in the broker's own form, and waits until they are accepted.
func RheaSend(t testing.TB, url, to string, messages ...Message) {
	t.Helper()
	RheaRequest(t, url, to, messages, "", 0)
}

// RheaRequest is RheaSend, with any number of messages, that also receives and accepts count messages from an address.
func RheaRequest(t testing.TB, url, to string, messages []Message, from string, count int) (replies []Message) {
	t.Helper()
	job, err := json.Marshal(map[string]any{"url": url, "to": to, "messages": messages, "from": from, "count": count})
	check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	cmd := node(ctx, t, "client.js")
	cmd.Stdin = bytes.NewReader(job)
	out, err := cmd.Output()
	check(t, err)
	check(t, json.Unmarshal(out, &replies))
	return replies
}
