package main

import (
	"encoding/json"
	"slices"
	"testing"
)

func TestBodiesAreJSONOfTheStatedSize(t *testing.T) {
	for _, size := range []int{small, small + 1, large} {
		body := jsonBody(idBase+7, size)
		if len(body) != size || !json.Valid(body) || numberIn(body) != 7 || numberAfterID(body) != 7 {
			t.Errorf("for size %d, got %d bytes: %.300s", size, len(body), body)
		}
	}
}

func TestChecksCatchWhatWentWrong(t *testing.T) {
	l := load{count: 5, size: small, topics: 3}
	m := func(i int) []byte { return jsonBody(idBase+i, small) }

	for name, c := range map[string]struct {
		err error
		ok  bool
	}{
		"all arrived":     {l.checkAll([][]byte{m(1), m(0), m(2), m(3), m(4)}), true},
		"one lost":        {l.checkAll([][]byte{m(0), m(1), m(2), m(3)}), false},
		"one for another": {l.checkAll([][]byte{m(0), m(1), m(2), m(3), m(3)}), false},
		"one cut short":   {l.checkAll([][]byte{m(0), m(1), m(2), m(3), m(4)[:100]}), false},
		"latest values":   {l.checkLatest(map[string][]byte{"k0": m(0), "k1": m(3), "k2": m(4)}), true},
		"a topic missing": {l.checkLatest(map[string][]byte{"k0": m(0), "k1": m(3)}), false},
		"an old value":    {l.checkLatest(map[string][]byte{"k0": m(0), "k1": m(1), "k2": m(4)}), false},
		"topics mixed up": {l.checkLatest(map[string][]byte{"k0": m(0), "k1": m(4), "k2": m(3)}), false},
	} {
		if (c.err == nil) != c.ok {
			t.Errorf("%s: got %v", name, c.err)
		}
	}
}

func TestRatiosAreTakenWithinRounds(t *testing.T) {
	s := scenario{name: "main", contenders: []contender{{name: "a"}, {name: "b"}}}
	rows := summarize(s, [][]result{
		{{rate: 1000}, {rate: 2000}, {rate: 9000}},
		{{rate: 500}, {rate: 4000}, {rate: 3000}},
	})
	// The ratios are 2, 0.5 and 3. That of the medians would be 0.67.
	if want := (row{"main", "b", "3,000", "–", "–", "–", "2.00", "–", ""}); !slices.Equal(rows[1], want) {
		t.Errorf("got %q, want %q", rows[1], want)
	}
}
