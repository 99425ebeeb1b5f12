package cluster

import (
	"strings"
	"testing"
)

func TestOldServersAreRefused(t *testing.T) {
	for version, old := range map[string]bool{"1.99.0": true, "2.11.9": true, "": true, "2.12.0": false, "2.15.3-beta": false, "3.0.0": false} {
		if err := checkServer(version, 1, 1); (err != nil && strings.Contains(err.Error(), "too old")) != old {
			t.Errorf("version %q: %v", version, err)
		}
	}
}

// Only a power cut would show a missing sync, and only a signal the server's own handler.
func TestEmbeddedServerSyncsAndLeavesSignalsAlone(t *testing.T) {
	if o, err := serverOptions(Config{}, "password"); err != nil || !o.SyncAlways || !o.NoSigs || !o.DontListen {
		t.Errorf("got %+v, %v", o, err)
	}
}
