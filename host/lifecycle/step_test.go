package lifecycle

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice-gateway/sluice/host/consume"
	"github.com/sluice-gateway/sluice/host/failure"
)

var (
	errAway    = consume.BrokerError{Err: errors.New("away")}
	errRefused = consume.BrokerError{Err: failure.Refusal.Errorf("refused")}
	badMessage = &Fault{Text: "bad", Since: time.Unix(1, 0)}

	ok      = Done{}
	resumed = Stored{Control: Control{Resumed: "1"}}
	running = []Event{ok, ok, ok}
)

func initial(startPaused bool, maxFailures *int) State {
	return Step(NewMachine(startPaused, maxFailures).State(), Stored{})
}

func TestPaths(t *testing.T) {
	for name, c := range map[string]struct {
		from   State
		events []Event
		want   []Phase // that are entered
	}{
		"a start":                  {initial(false, nil), running, []Phase{Configuring, Connecting, Running}},
		"a paused start":           {initial(true, nil), []Event{ok, ok, ok, resumed, ok}, []Phase{Configuring, Pausing, Paused, Connecting}},
		"standby":                  {initial(false, nil), []Event{ok, ok, Done{Err: ErrStandby}, ok, ok}, []Phase{Configuring, Connecting, Standby, Connecting, Running}},
		"invalid until new plugin": {initial(false, nil), []Event{ok, Done{Err: Invalid(errAway)}, ok, PluginsChanged{}, ok}, []Phase{Configuring, Pausing, Paused, Configuring}},
		"a refusal never gives up": {initial(false, new(0)), []Event{ok, ok, Done{Err: errRefused}, ok}, []Phase{Configuring, Connecting, Retrying, Connecting}},
		"retries run out": {
			initial(false, new(1)), []Event{ok, ok, Done{Err: errAway}, ok, Done{Err: errAway}, ok, resumed, ok},
			[]Phase{Configuring, Connecting, Retrying, Connecting, Pausing, Paused, Connecting},
		},
		"a bad message": {
			initial(false, nil), append(running, Done{Err: badMessage}, Done{Err: badMessage}, ok, resumed, ok),
			[]Phase{Configuring, Connecting, Running, Stopping, Pausing, Paused, Connecting},
		},
		"a resume overtakes the fault": {
			initial(false, nil), append(running, Done{Err: badMessage}, resumed, Done{Err: badMessage}),
			[]Phase{Configuring, Connecting, Running, Stopping, Connecting},
		},
		"a swap clears a stored fault for good": {
			initial(false, nil), []Event{Stored{Fault: badMessage}, ok, ok, ok, Swapped{}, Stored{Fault: new(*badMessage)}, ok},
			[]Phase{Configuring, Pausing, Paused, Connecting},
		},
		"a restart": {
			initial(false, nil), append(running, Stored{Control: Control{Resumed: "1", Restarted: "1"}}, ok, ok),
			[]Phase{Configuring, Connecting, Running, Stopping, Configuring},
		},
		"an end while connecting": {
			initial(false, nil), []Event{ok, ok, End{errAway}, ok, ok, ok}, []Phase{Configuring, Connecting, Running, Stopping, Ended},
		},
	} {
		s, entered := c.from, []Phase(nil)
		for _, e := range c.events {
			before := s.Phase
			if s = Step(s, e); s.Phase != before {
				entered = append(entered, s.Phase)
			}
		}
		if !slices.Equal(entered, c.want) {
			t.Errorf("%s: went through %v, want %v", name, entered, c.want)
		}
	}
}

// edges are all the changes of phase that docs/architecture.md describes.
var edges = func() map[Phase][]Phase {
	anew := []Phase{Configuring, Connecting, Pausing, Ended}
	return map[Phase][]Phase{
		Waiting: anew, Retrying: anew, Paused: anew, Running: {Stopping}, Pausing: {Paused},
		Configuring: append(anew, Retrying), Standby: append(anew, Retrying), Stopping: append(anew, Retrying),
		Connecting: append(anew, Retrying, Standby, Running),
	}
}()

// outcomes gives the ways in which a phase's work can end now.
func outcomes(s State) []error {
	other := errors.New("the store is away")
	all := map[Phase][]error{
		Configuring: {nil, other, Invalid(other)}, Connecting: {nil, other, errAway, errRefused, ErrStandby}, Standby: {nil, other},
		Running: {errAway, other}, Stopping: {nil, other, errAway, &Fault{Resumed: s.Control.Resumed}}, Waiting: {nil}, Retrying: {nil}, Pausing: {nil},
	}[s.Phase]
	if s.Interrupted {
		return append(all, nil, context.Canceled)
	}
	return all
}

func TestAnyOrderOfEvents(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := initial(rapid.Bool().Draw(t, "paused"), rapid.Ptr(rapid.IntRange(0, 2), true).Draw(t, "retries"))
		step := func(e Event) {
			before := s
			s = Step(s, e)
			if _, done := e.(Done); s.Phase != before.Phase && (!done || !slices.Contains(edges[before.Phase], s.Phase)) {
				t.Fatalf("%#v led from %s to %s", e, before.Phase, s.Phase)
			}
			if s.Phase == Running && !s.Interrupted && (s.Halted() || !s.Configured || s.End != nil || s.Pending) {
				t.Fatalf("it runs on in %+v", s)
			}
		}
		for i := range rapid.IntRange(0, 200).Draw(t, "steps") {
			c, id := s.Control, strconv.Itoa(i)
			events := []Event{
				Stored{Control: Control{Paused: true, Resumed: c.Resumed, Restarted: c.Restarted}}, Stored{Control: Control{Resumed: id, Restarted: c.Restarted}},
				Stored{Control: Control{Paused: c.Paused, Resumed: id, Restarted: id}}, Stored{c, &Fault{Resumed: c.Resumed, Since: time.Unix(int64(i), 0)}},
				Swapped{}, Swapped{ServiceType: true}, PluginsChanged{},
			}
			if ways := outcomes(s); len(ways) > 0 && rapid.IntRange(0, 2).Draw(t, "outside") > 0 {
				step(Done{Err: rapid.SampledFrom(ways).Draw(t, "outcome")})
			} else {
				step(rapid.SampledFrom(events).Draw(t, "event"))
			}
		}
		// Once nothing fails, a resume leads to a run and an end to the end, and no command waits for ever.
		for _, last := range []struct {
			event Event
			want  Phase
		}{{Stored{Control: Control{Resumed: "last", Restarted: s.Control.Restarted}}, Running}, {End{errAway}, Ended}} {
			step(last.event)
			for range 6 {
				if s.Interrupted || s.Phase != Running && s.Phase != Paused {
					step(ok)
				}
			}
			if s.Phase != last.want || s.Pending {
				t.Fatalf("%#v has led to %+v", last.event, s)
			}
		}
	})
}
