package scaffold

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// goFlags forbid changes to go.mod and go.sum. They repeat this test's -race, so that the build cache serves.
func goFlags() string {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return "GOFLAGS=-mod=readonly -race"
	}
	return "GOFLAGS=-mod=readonly"
}

func run(t *testing.T, dir string, env []string, command ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Dir, cmd.Env = dir, append(append(os.Environ(), goFlags(), "GOWORK=off", "GORACE=atexit_sleep_ms=0"), env...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(command, " "), err, output)
	}
	return string(output)
}

// Linking is what takes the time, so building a project and running it is left to host/e2e.
func TestEachProjectPassesItsTest(t *testing.T) {
	t.Parallel()
	for kind, checkout := range map[pb.Kind]string{pb.Kind_KIND_CONVERTER: "", pb.Kind_KIND_SINK: "../..", pb.Kind_KIND_SERVICE: "../.."} {
		t.Run(kind.Name(), func(t *testing.T) {
			t.Parallel()
			dir := filepath.Join(t.TempDir(), "sluice-plugin-my own")
			if err := New(kind, dir, checkout); err != nil {
				t.Fatal(err)
			}
			run(t, dir, nil, "go", "test", "./...")
			// Resolving every import is the part of a cross-build that the project's files can get wrong.
			packages := run(t, dir, []string{"GOOS=darwin", "GOARCH=arm64", "GOFLAGS=-mod=readonly"}, "go", "list", "-deps", ".")
			if !strings.HasSuffix(packages, "\nsluice-plugin-my-own\n") {
				t.Errorf("the project is not named after its directory:\n%s", packages)
			}
		})
	}
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	fresh := func(name string) string { return filepath.Join(t.TempDir(), name) }
	for want, err := range map[string]error{
		"is not empty":              New(pb.Kind_KIND_SINK, ".", ""),
		"needs a Latin letter":      New(pb.Kind_KIND_SINK, fresh("+++"), ""),
		"not the top of a checkout": New(pb.Kind_KIND_SINK, fresh("a"), "."),
		"no project for the kind":   New(pb.Kind_KIND_UNSPECIFIED, fresh("a"), ""),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
