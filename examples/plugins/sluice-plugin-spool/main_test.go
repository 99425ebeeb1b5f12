package main

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice-gateway/sluice/sdk"
	"github.com/sluice-gateway/sluice/sdk/sdktest"
)

func into(directory string) string { return fmt.Sprintf(`{"directory": %q}`, directory) }

func TestARepeatedMessageReplacesItself(t *testing.T) {
	directory := filepath.Join(t.TempDir(), "spool")
	sink := sdktest.New(t, component, into(directory))
	first := sdktest.Message{Body: "same", Headers: map[string]any{sdk.MessageKey: "1"}}
	second := sdktest.Message{Body: "same", Headers: map[string]any{sdk.MessageKey: "2"}}
	sink.Batch(first, second)
	if body, err := os.ReadFile(filepath.Join(directory, sink.One(first).Body)); string(body) != "same" {
		t.Errorf("the file holds %q, %v", body, err)
	}
	if files, _ := os.ReadDir(directory); len(files) != 2 {
		t.Errorf("want 2 files, got %v", files)
	}
}

func TestTroubleWithTheDiskIsAnOutage(t *testing.T) {
	sink := sdktest.New(t, component, into("main.go/spool"))
	if _, err := sink.Call(sdktest.Text("a")); !sdk.IsPassing(err) {
		t.Errorf("got %v", err)
	}
}

func TestConformance(t *testing.T) {
	sdktest.Conform(t, component, into(t.TempDir()), sdktest.Text("a"))
}
