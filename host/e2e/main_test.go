package e2e

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"
)

// checkout is the top of the repository, and bin holds sluice and the standard plugins.
var checkout, bin string

// race says that the host runs with the race detector.
var race bool

func TestMain(m *testing.M) {
	// The tests mostly wait, so more of them run at once than there are cores, unless -parallel says otherwise.
	_ = flag.Set("test.parallel", "6")
	code, err := buildAndRun(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(code)
}

func buildAndRun(m *testing.M) (int, error) {
	var err error
	if checkout, err = filepath.Abs("../.."); err != nil {
		return 1, err
	}
	if bin, err = os.MkdirTemp("", "sluice-e2e"); err != nil {
		return 1, err
	}
	defer os.RemoveAll(bin)
	// The host gets the race detector if the tests have it.
	info, _ := debug.ReadBuildInfo()
	race = slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	if err := goBuild(bin+"/", fmt.Sprint("-race=", race), "./cmd/sluice"); err != nil {
		return 1, err
	}
	if err := goBuild(bin+"/", "./cmd/sluice-plugin-services", "./cmd/sluice-plugin-converters", "./cmd/sluice-plugin-sinks"); err != nil {
		return 1, err
	}
	return m.Run(), nil
}

func goBuild(output string, args ...string) error {
	command := exec.Command("go", append([]string{"build", "-ldflags=-s -w", "-o", output}, args...)...)
	command.Dir = checkout
	if !slices.Contains(args, "-race=true") {
		// As the Makefile builds, so that the two share the build cache.
		command.Env = append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS="+os.Getenv("GOFLAGS")+" -trimpath")
	}
	if text, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("go build %v: %w\n%s", args, err, text)
	}
	return nil
}
