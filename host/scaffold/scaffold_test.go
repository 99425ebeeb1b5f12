package scaffold

import (
	"bytes"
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
	cmd.Dir, cmd.Env = dir, append(append(os.Environ(), goFlags(), "GOWORK=off"), env...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(command, " "), err, output)
	}
	return string(output)
}

func TestProjectWithItsOwnSDKBuildsAndPasses(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "my shout")
	if err := New(pb.Kind_KIND_CONVERTER, dir, ""); err != nil {
		t.Fatal(err)
	}
	run(t, dir, nil, "go", "test", "./...")
	run(t, dir, nil, "go", "build", "-ldflags=-w")
	if described := run(t, dir, nil, "./sluice-plugin-my-shout"); !strings.Contains(described, `"my-shout"`) {
		t.Errorf("it describes itself as %s", described)
	}
	// Resolving every import is the part of a cross-build that the project's files can get wrong.
	run(t, dir, []string{"GOOS=darwin", "GOARCH=arm64", "GOFLAGS=-mod=readonly"}, "go", "list", "-deps", ".")
}

func TestProjectsOnACheckoutPass(t *testing.T) {
	t.Parallel()
	for _, kind := range []pb.Kind{pb.Kind_KIND_SINK, pb.Kind_KIND_SERVICE} {
		dir := filepath.Join(t.TempDir(), "sluice-plugin-mine")
		if err := New(kind, dir, "../.."); err != nil {
			t.Fatal(err)
		}
		run(t, dir, nil, "go", "test")
		if kind != pb.Kind_KIND_SINK {
			continue
		}
		run(t, dir, nil, "go", "build", "-ldflags=-w")
		built, err := os.ReadFile(filepath.Join(dir, "sluice-plugin-mine"))
		if err != nil || bytes.Contains(built, []byte("// Package sdk is")) || bytes.Contains(built, []byte("// Package pb is")) {
			t.Errorf("the plugin is missing (%v), or carries the SDK's source", err)
		}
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
