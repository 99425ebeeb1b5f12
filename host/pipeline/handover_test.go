package pipeline

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyABusyOutletLingers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHandover()
		for _, step := range []struct {
			put, enough int
			wait        time.Duration
		}{
			{1, batchCount, 0}, {busyCount, batchCount, 0}, {busyCount, batchCount, lingerTime}, {busyCount, busyCount, 0},
			{1, batchCount, lingerTime}, {1, batchCount, 0},
		} {
			if err := h.put(t.Context(), jobsOf(make([]string, step.put)...)); err != nil {
				t.Fatal(err)
			}
			began := time.Now()
			if jobs := h.take(func(n int) bool { return n >= step.enough }); len(jobs) != step.put || time.Since(began) != step.wait {
				t.Errorf("%+v: took %d after %v", step, len(jobs), time.Since(began))
			}
		}
	})
}
