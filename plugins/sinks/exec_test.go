package sinks

import (
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-gateway/sluice/sdk"
	"github.com/sluice-gateway/sluice/sdk/sdktest"
)

func script(t *testing.T, text string) *sdktest.Instance {
	return use(t, "$Exec", object{"command": []string{"sh", "-c", text}, "env": object{"EXTRA": "e"}})
}

func TestExecConforms(t *testing.T) {
	sdktest.Conform(t, component(t, "$Exec"), `{"command":["cat"]}`, sdktest.Text("a"))
}

func TestTheLargestTimeoutIsNotAlreadyOver(t *testing.T) {
	cat := use(t, "$Exec", object{"command": []string{"cat"}, "timeoutMs": math.MaxInt64})
	if got := cat.One(sdktest.Text("a")); got.Body != "a" {
		t.Errorf("got %v", got)
	}
}

func TestExecTypesItsResult(t *testing.T) {
	cat := use(t, "$Exec", object{"command": []string{"cat"}})
	for body, want := range map[string]sdk.Type{"{\"a\":1}\n": sdk.JSON, "42": sdk.String, "[info] up": sdk.String, "\xff": sdk.Binary} {
		if got := cat.One(sdktest.Binary([]byte(body))); got.Body != body || got.Type != want {
			t.Errorf("%q gave %v", body, got)
		}
	}
}

func TestExecOffersPropertiesAsText(t *testing.T) {
	t.Setenv("SLUICE_PLUGIN", "sluice")
	m := sdktest.Message{Topic: "a/b", Properties: object{"id": "$(date)", "PATH": "/none", "a=b": 1, "zero": "\x00"}}
	got := script(t, `printf '%s\n' "$SLUICE_PROPERTY_id" "$SLUICE_TOPIC$SLUICE_PLUGIN$EXTRA" "$SLUICE_PROPERTIES" | cat`).One(m)
	if want := "$(date)\na/be\n" + `{"PATH":"/none","a=b":1,"id":"$(date)","zero":"\u0000"}` + "\n"; got.Body != want {
		t.Errorf("got %s", got.Body)
	}
}

func TestExecFailures(t *testing.T) {
	t.Setenv("SLUICE_MAX_MESSAGE_BYTES", "1000")
	wantError(t, script(t, "yes | head -c 100000 >&2; echo no stock >&2; exit 3"), sdktest.Text(""), bad, "no stock")
	wantError(t, script(t, "echo locked >&2; exit 75"), sdktest.Text(""), passing, "locked")
	wantError(t, script(t, "kill -KILL $$"), sdktest.Text(""), uncertain, "killed")
	wantError(t, script(t, "yes"), sdktest.Text(""), bad, "host.limits.messageBytes")
	wantError(t, script(t, "true"), with("big", strings.Repeat("x", 2<<20)), bad, "too large")
	writeAll(t, script(t, "true"), sdktest.Text(strings.Repeat("unread", 100000)))
}

func TestExecIsAwayWhileItsProgramIsMissing(t *testing.T) {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "run"), nil, 0o700))
	sink := use(t, "$Exec", object{"command": []string{"./run"}, "dir": dir})
	check(t, os.Remove(filepath.Join(dir, "run")))
	wantError(t, sink, sdktest.Text(""), passing, "no such file")
}

func TestExecTimeoutKillsChildren(t *testing.T) {
	t.Parallel()
	pipe := filepath.Join(t.TempDir(), "pipe")
	check(t, syscall.Mkfifo(pipe, 0o600))
	held, err := os.OpenFile(pipe, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	check(t, err)
	defer held.Close()
	sink := use(t, "$Exec", object{"command": []string{"sh", "-c", `sleep 1000 >"$0" & wait`, pipe}, "timeoutMs": 500})
	wantError(t, sink, sdktest.Text(""), passing, "timeoutMs")
	check(t, syscall.SetNonblock(int(held.Fd()), false))
	_, err = io.ReadAll(held) // ends only when the child is gone
	check(t, err)
}
