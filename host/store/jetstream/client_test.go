package jetstream

import (
	"testing"
)

func TestOldServersAreRefused(t *testing.T) {
	for version, old := range map[string]bool{"1.99.0": true, "2.11.9": true, "": true, "2.12.0": false, "2.15.3-beta": false, "3.0.0": false} {
		if err := checkVersion(version); (err != nil) != old {
			t.Errorf("version %q: %v", version, err)
		}
	}
}
