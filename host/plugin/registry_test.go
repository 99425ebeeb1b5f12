package plugin

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-gateway/sluice/proto/pb"
)

func TestOnlyBinariesInUseKeepRunning(t *testing.T) {
	r := newRig(t).open()
	in := r.use(converter("puppet", ""))
	status := r.status()
	if !status.Running || status.Version != "v1" || len(status.Components) != 3 || status.Error != "" {
		t.Errorf("got %+v", status)
	}
	in.Close()
	eventually(t, "the unused plugin has ended", func() bool { return gone(status.PID) && !r.status().Running })
	r.expect(r.through(r.puppet(), "a"), "a")
	if _, err := Groups([]*Instance{in})[0].Call(t.Context(), batchOf("a")); !errors.Is(err, ErrDown) {
		t.Errorf("a closed instance gave %v", err)
	}
	if restarts := r.status().Restarts; restarts != 0 {
		t.Errorf("%d restarts", restarts)
	}
}

func TestDropInClashAndRemoval(t *testing.T) {
	r := newRig(t).open()
	if _, err := r.Component(pb.Kind_KIND_CONVERTER, "other"); !errors.Is(err, ErrUnknown) {
		t.Errorf("got %v", err)
	}
	r.install(r.path+"2", script("other"))
	r.install(r.path+".bak", script("v1"))
	stages := Groups([]*Instance{
		r.use(converter("puppet", `{"suffix":"1"}`)), r.use(converter("puppet", `{"suffix":"2"}`)), r.use(converter("other", "")),
	})
	if len(stages) != 2 || stages[0].Name() != "puppet, puppet" || !slices.Equal(r.Names(pb.Kind_KIND_CONVERTER), []string{"other", "puppet"}) {
		t.Fatalf("%d stages, names %v", len(stages), r.Names(pb.Kind_KIND_CONVERTER))
	}
	r.expect(r.through(stages[0], "a"), "a12")

	r.install(r.path+"3", script("v1"))
	eventually(t, "the clash shows", func() bool { return strings.Contains(r.status().Error, r.path+" and "+r.path+"3") })
	_, err := r.Use(t.Context(), converter("puppet", ""))
	wantError(t, err, "remove all but one")

	if err := errors.Join(os.Remove(r.path), os.Remove(r.path+"3")); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the removals show", func() bool { return len(r.Binaries()) == 2 && r.status().Error == errRemoved.Error() })
	r.expect(r.through(stages[0], "b"), "b12")
}

func TestUnsafeAndBrokenFilesAreRefused(t *testing.T) {
	r := newRig(t)
	r.install(r.path+"-exits", "#!/bin/sh\necho cannot find module >&2; exit 1\n")
	r.install(r.path+"-future", "#!/bin/sh\necho '1|2|unix|x|grpc'; exec sleep 60\n")
	r.install(r.path+"-plain", script("other"))
	if err := errors.Join(os.Chmod(r.path, 0o777), os.Chmod(r.path+"-plain", 0o644)); err != nil {
		t.Fatal(err)
	}
	binaries := r.open().Binaries()
	for i, want := range []string{"anyone may write", "cannot find module", "incompatible API version", "chmod +x"} {
		if !strings.Contains(binaries[i].Error, want) {
			t.Errorf("want %q, got %+v", want, binaries[i])
		}
	}
	_, err := r.Component(pb.Kind_KIND_CONVERTER, "puppet")
	wantError(t, err, "could not be loaded")

	if err := os.Chmod(r.options.Dirs[0], 0o777); err != nil {
		t.Fatal(err)
	}
	_, err = Open(t.Context(), r.options)
	wantError(t, err, "chmod o-w")
}

func TestEnvironmentIsClean(t *testing.T) {
	t.Parallel()
	r := &rig{t: t, options: Options{Dirs: []string{t.TempDir()}, Limits: map[string]string{"SLUICE_MAX_DEPTH": "9"}}}
	if err := errors.Join(os.Setenv("TEST_NAMED", "yes"), os.Setenv("TEST_SECRET", "no")); err != nil {
		t.Fatal(err)
	}
	r.options.Env = []string{"TEST_NAMED"}
	r.install(filepath.Join(r.options.Dirs[0], "sluice-plugin-test"), script("v1"))
	r.expect(r.through(r.open().puppet(), "env TEST_NAMED", "env TEST_SECRET", "env SLUICE_MAX_DEPTH"), "yes", "", "9")
}

func TestNothingOutlivesAKilledHost(t *testing.T) {
	r := newRig(t)
	host := exec.CommandContext(t.Context(), must(os.Executable()))
	host.Env = append(os.Environ(), hostEnv+"="+r.options.Dirs[0])
	output := must(host.StdoutPipe())
	if err := host.Start(); err != nil {
		t.Fatal(err)
	}
	var plugin, command int
	var sockets string
	if _, err := fmt.Fscan(output, &plugin, &command, &sockets); err != nil {
		t.Fatal(err)
	}
	_, _ = host.Process.Kill(), host.Wait()
	eventually(t, "the plugin and its command have ended", func() bool { return gone(plugin) && gone(command) })
	eventually(t, "a later start has removed the sockets", func() bool {
		must(Open(t.Context(), Options{})).Close()
		_, err := os.Stat(sockets)
		return os.IsNotExist(err)
	})
}

func TestCloseEndsAFrozenPlugin(t *testing.T) {
	r := newRig(t).open()
	r.puppet()
	pid := r.signal(syscall.SIGSTOP)
	r.Close()
	if _, err := os.Stat(r.sockets.path); !gone(pid) || !os.IsNotExist(err) {
		t.Errorf("the plugin or its sockets remain: %v", err)
	}
}

func TestNodeExample(t *testing.T) {
	r := newRig(t)
	r.options.MemoryBytes = 256 << 20 // less than the address space that Node.js reserves
	example := must(filepath.Abs("../../examples/plugins/node"))
	unit := exec.CommandContext(t.Context(), "node", "upper.test.js")
	unit.Dir = example
	if output, err := unit.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	for _, name := range []string{"node_modules", "proto", "upper.js", "package.json"} {
		if err := os.Symlink(filepath.Join(example, name), filepath.Join(r.options.Dirs[0], name)); err != nil {
			t.Fatal(err)
		}
	}
	r.install(r.path, string(must(os.ReadFile(filepath.Join(example, "sluice-plugin-upper")))))
	upper := r.open().stage(converter("upper", `{"suffix":"!"}`))
	large := strings.Repeat("a", 5<<20)
	r.expect(r.through(upper, "żółw", "\xff", "", large), "ŻÓŁW!", "!upper: ", "!", strings.ToUpper(large))

	// Its copy still finds the modules.
	r.install(r.path, "#!/usr/bin/env node\nrequire(")
	eventually(t, "the broken script is refused", func() bool { return strings.Contains(r.status().Error, "SyntaxError") })
	r.signal(syscall.SIGKILL)
	eventually(t, "it runs again", func() bool { s := r.status(); return s.Running && s.Restarts == 1 })
	r.expect(r.through(upper, "a"), "A!")
}
