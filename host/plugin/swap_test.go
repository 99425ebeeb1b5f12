package plugin

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sluice-gateway/sluice/proto/pb"
)

// await starts a call that stays in the plugin until release, which tells how many processes it has been in.
func (r *rig) await(s *Group) (release func() int) {
	gate, result := filepath.Join(r.t.TempDir(), "gate"), make(chan string, 1)
	go func() { result <- r.through(s, "await "+gate)[0] }()
	eventually(r.t, "the call is in the plugin", func() bool { return len(must(filepath.Glob(gate+".*"))) > 0 })
	return func() int {
		r.install(gate, "")
		r.expect([]string{<-result}, "await")
		return len(must(filepath.Glob(gate + ".*")))
	}
}

func TestSwapUnderLoad(t *testing.T) {
	r := newRig(t).open()
	stage, old := r.stage(converter("puppet", `{"suffix":"."}`)), r.status().PID
	release := r.await(stage)
	r.install(r.path, script("v2"))
	var versions []string
	eventually(t, "the new version answers", func() bool {
		n := strconv.Itoa(len(versions))
		version, echo, _ := strings.Cut(r.through(stage, "version "+n)[0], " ")
		if versions = append(versions, version); echo != n+"." {
			t.Fatalf("message %s came back as %q", n, echo)
		}
		return version == "v2"
	})
	if processes := release(); processes != 1 || !slices.IsSorted(versions) {
		t.Errorf("the call in flight went to %d processes; versions %v", processes, versions)
	}
	eventually(t, "the old process has ended", func() bool { return gone(old) })
	if s := r.status(); s.Version != "v2" || s.LastSwap.IsZero() || s.Restarts != 0 || s.Error != "" {
		t.Errorf("got %+v", s)
	}
}

func TestBadReplacementsLeaveTheOldVersionServing(t *testing.T) {
	r := newRig(t)
	whole := string(must(os.ReadFile(must(os.Executable()))))
	r.install(r.path, whole) // not a script, so that writing in place would be "text file busy" without the copy
	stage := r.open().puppet()
	for _, bad := range []struct{ content, why string }{
		{script("picky"), "that suffix will not do"},
		{script("other"), "no converter of that name"},
		{whole[:1<<20], "incomplete"},
	} {
		r.install(r.path, bad.content)
		eventually(t, "the status says "+bad.why, func() bool { return strings.Contains(r.status().Error, bad.why) })
		r.expect(r.through(stage, "a"), "a")
	}
	r.signal(syscall.SIGKILL)
	r.expect(r.through(stage, "after a crash"), "after a crash")

	r.Close()
	r.expect(r.through(r.open().puppet(), "after a restart"), "after a restart")
	wantError(t, errors.New(r.status().Error), "goes on serving")

	r.install(r.path, script("v2"))
	eventually(t, "a good version is taken", func() bool { s := r.status(); return s.Version == "v2" && s.Error == "" })
	if kept := must(os.ReadDir(r.copiesOf(r.path))); len(kept) != 2 {
		t.Errorf("want one copy and its link, got %v", kept)
	}
}

func TestARunStaysWithItsProcess(t *testing.T) {
	r := newRig(t).open()
	swapped := make(chan struct{})
	in := r.use(Use{Kind: pb.Kind_KIND_SERVICE, Name: "IDLE", OnSwap: func() { close(swapped) }})
	start := func(run uint64, stop <-chan struct{}) <-chan error {
		ended := make(chan error, 1)
		go func() { ended <- in.Run(t.Context(), run, stop) }()
		eventually(t, "it runs", func() bool { _, ok := in.runs.Load(run); return ok })
		return ended
	}
	stop := make(chan struct{})
	ended := start(1, stop)
	r.install(r.path, script("v2"))
	<-swapped
	if got, err := in.Operate(t.Context(), 1, "version", nil); string(got) != "v1" || in.Plan().TopicTemplate != "v2" {
		t.Errorf("got %q, %v, and the plan %v", got, err, in.Plan())
	}
	close(stop)
	if err := <-ended; err != nil {
		t.Error(err)
	}

	ended = start(2, nil)
	if _, err := in.Operate(t.Context(), 2, "busy", nil); status.Code(err) != codes.Unavailable || errors.Is(err, ErrDown) {
		t.Errorf("the plugin's own status came back as %v", err)
	}
	r.signal(syscall.SIGKILL)
	if err := <-ended; !errors.Is(err, ErrDown) {
		t.Errorf("got %v", err)
	}
}
