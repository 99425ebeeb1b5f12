package jms_test

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice-gateway/sluice/host/jms"
	"github.com/sluice-gateway/sluice/proto/pb"
)

// corpus is testdata/selectors.json. Its expected answers are those of Apache ActiveMQ 5.17.2.
type corpus struct {
	Messages []struct {
		Name    string
		Headers struct {
			JMSPriority               int
			JMSType, JMSCorrelationID *string
			JMSDeliveryMode           string
			JMSTimestamp              int64
		}
		Properties map[string]struct {
			Type  string
			Value json.RawMessage
		}
	}
	Cases []struct {
		Selector string
		Matches  []string
		Invalid  bool
	}
}

func decode[T any](text []byte) (v T) {
	return *must(&v, json.Unmarshal(text, &v))
}

func loadCorpus() corpus { return decode[corpus](must(os.ReadFile("testdata/selectors.json"))) }

func as[T any](text []byte) any { return decode[T](text) }

var javaTypes = map[string]func([]byte) any{
	"string": as[string], "boolean": as[bool], "byte": as[int8], "short": as[int16], "int": as[int32], "long": as[int64],
	"float": as[float32], "double": as[float64],
}

func TestAgreesWithActiveMQ(t *testing.T) {
	c := loadCorpus()
	var messages []*jms.Message
	for _, m := range c.Messages {
		properties := map[string]any{}
		for name, p := range m.Properties {
			properties[name] = javaTypes[p.Type](p.Value)
		}
		h := m.Headers
		fields := map[string]any{"priority": h.JMSPriority, "durable": h.JMSDeliveryMode == "PERSISTENT", "creationTime": h.JMSTimestamp}
		if h.JMSType != nil {
			fields["subject"] = *h.JMSType
		}
		if h.JMSCorrelationID != nil {
			fields["correlationId"] = *h.JMSCorrelationID
		}
		messages = append(messages, delivered(&pb.Metadata{Properties: values(properties), Fields: values(fields)}))
	}
	if len(c.Cases) != 271 {
		t.Fatalf("read %d cases", len(c.Cases))
	}
	for _, want := range c.Cases {
		s, err := jms.ParseSelector(want.Selector)
		if want.Invalid || err != nil {
			if want.Invalid != (err != nil) {
				t.Errorf("%q: got the error %v, want invalid=%v", want.Selector, err, want.Invalid)
			}
			continue
		}
		var got []string
		for i, m := range messages {
			if s.Matches(m.Lookup) {
				got = append(got, c.Messages[i].Name)
			}
		}
		if !slices.Equal(got, want.Matches) {
			t.Errorf("%q matches %v, want %v", want.Selector, got, want.Matches)
		}
	}
}

var sample = &pb.Metadata{Properties: values(map[string]any{
	"n": int32(7), "tiny": int8(127), "small": int16(32767), "ratio": float32(0.1), "s": "7", "yes": true, "größe": 42, "ın": 1,
	"huge": uint64(math.MaxUint64), "price": pb.Decimal("12.50"), "bytes": []byte{1}, "nan": math.NaN(), "null value": nil,
	"x-odd.name": "a", "at": time.UnixMilli(5),
})}

// truth tells false from unknown by whether the negation matches.
func truth(t rapid.TB, condition string, m *pb.Metadata) string {
	t.Helper()
	for answer, selector := range map[string]string{"true": condition, "false": "NOT (" + condition + ")"} {
		s, err := jms.ParseSelector(selector)
		if err != nil {
			t.Fatal(err)
		}
		if s.Matches(m.Lookup) {
			return answer
		}
	}
	return "unknown"
}

func TestFollowsTheSpecification(t *testing.T) {
	for want, conditions := range map[string][]string{
		"true": {
			"n / 2 = 3", "-n / 2 = -3", "NOT n = 8", "tiny + tiny = 254", "small * small = 1073676289", "tiny = 127L",
			"ratio = 0.1f", "n = 7F", "n = 7d", "n = 7l", "größe = 42", "ın = 1", "n / 0.0 > 1e308", "nan <> nan",
			"9223372036854775807 + 1 = -9223372036854775808", "-9223372036854775808 / -1 < 0", "0xFFFFFFFFFFFFFFFFL = -1",
			"huge > 9223372036854775807 / 2", "price = 12.5", "bytes IS NOT NULL", `"null value" IS NULL`, `"x-odd.name" = 'a'`,
			"at = 5", "- - n = 7", "(n > 1) = yes", "n NOT LIKE '7'",
		},
		"false": {"s <> 7", "n <> '7'", "yes <> 1", "s > s", "bytes = bytes", "nan = nan", "s NOT BETWEEN 1 AND 2", "n IN ('7')"},
		"unknown": {
			"n = ghost", "ghost = n", "n <> ghost", "ghost = ghost", "n = NULL", "n / 0 = 1", "s + 1 = 8", "n", "ghost LIKE '%'",
			"-ghost < 0", "NULL",
		},
	} {
		for _, condition := range conditions {
			if got := truth(t, condition, sample); got != want {
				t.Errorf("%s is %s, want %s", condition, got, want)
			}
		}
	}
}

func TestErrorsGiveThePlace(t *testing.T) {
	for selector, want := range map[string]string{
		"größe % 2 = 0":                    "character 7, \"% 2 = 0\": this is not part of",
		"n = 1 -- note":                    "", // two signs and a name
		"n = 1 /* note */":                 "character 8",
		"n != 1":                           "character 3",
		"n = 1 AND":                        "at its end: expected a name",
		"n + 1":                            "character 1, \"n + 1\": expected a condition, but this is a number",
		"s > 'a'":                          "character 5, \"'a'\": expected a number",
		"n IN (1, 2)":                      "expected a string in single quotes",
		"n = 9223372036854775808":          "does not fit in 64 bits",
		"n = 1e999":                        "too large",
		"n = 09":                           "octal",
		"s LIKE 'a!' ESCAPE '!'":           "ends with its escape character",
		strings.Repeat("(", 1e6):           "nested more than 200 deep",
		strings.Repeat("NOT ", 1e5) + "a":  "nested more than 200 deep",
		strings.Repeat("-", 1e6) + "a = 1": "nested more than 200 deep",
	} {
		if _, err := jms.ParseSelector(selector); (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.30q: got the error %v, want %q", selector, err, want)
		}
	}
}

func TestBlankSelectorMatchesEverything(t *testing.T) {
	if s, err := jms.ParseSelector(" \n"); s != nil || err != nil || !s.Matches(nil) {
		t.Errorf("got %v, %v", s, err)
	}
}

func TestLongInputsFinish(t *testing.T) {
	long := &pb.Metadata{Properties: values(map[string]any{"s": strings.Repeat("a", 10_000), "n": 1})}
	for condition, want := range map[string]string{
		"s LIKE '" + strings.Repeat("%a", 20) + "%b'": "false",
		strings.Repeat("n = 0 OR ", 5000) + "n = 1":   "true",
		strings.Repeat("n + ", 5000) + "0 = 5000":     "true",
	} {
		if got := truth(t, condition, long); got != want {
			t.Errorf("%.30s… is %s, want %s", condition, got, want)
		}
	}
}

// like is the definition of LIKE, with ! as the escape character.
func like(pattern []string, text []rune) bool {
	switch {
	case len(pattern) == 0:
		return len(text) == 0
	case pattern[0] == "%":
		return like(pattern[1:], text) || len(text) > 0 && like(pattern, text[1:])
	}
	return len(text) > 0 && (pattern[0] == "_" || strings.TrimPrefix(pattern[0], "!") == string(text[0])) && like(pattern[1:], text[1:])
}

func TestLikeFollowsItsDefinition(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pattern := rapid.SliceOfN(rapid.SampledFrom([]string{"%", "_", "%", "a", "!%", "!!", ".", "\n", "東", "'"}), 0, 5).Draw(t, "pattern")
		text := rapid.SliceOfN(rapid.SampledFrom([]rune("a%!.\n東'")), 0, 5).Draw(t, "text")
		condition := "s LIKE '" + strings.ReplaceAll(strings.Join(pattern, ""), "'", "''") + "' ESCAPE '!'"
		got := truth(t, condition, &pb.Metadata{Properties: values(map[string]any{"s": string(text)})})
		if want := fmt.Sprint(like(pattern, text)); got != want {
			t.Fatalf("%s of %q is %s", condition, string(text), got)
		}
	})
}

// logic draws a condition with its value in Kleene's logic: 0 false, 1 unknown, 2 true.
func logic(t *rapid.T, depth int) (string, int) {
	choice := rapid.IntRange(0, 2+min(depth, 1)*6).Draw(t, "choice")
	if choice <= 2 {
		return []string{"n < 7", "ghost > 1", "n BETWEEN 7 AND 8"}[choice], choice
	}
	a, x := logic(t, depth-1)
	b, y := logic(t, depth-1)
	switch choice % 3 {
	case 0:
		return "NOT " + a, 2 - x
	case 1:
		return "(" + a + " AND " + b + ")", min(x, y)
	}
	return "(" + a + " OR " + b + ")", max(x, y)
}

func TestLogicHasThreeValues(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		condition, value := logic(t, 4)
		if got, want := truth(t, condition, sample), []string{"false", "unknown", "true"}[value]; got != want {
			t.Fatalf("%s is %s, want %s", condition, got, want)
		}
	})
}

func FuzzSelector(f *testing.F) {
	for i, c := range loadCorpus().Cases {
		if i%10 == 0 {
			f.Add(c.Selector)
		}
	}
	f.Fuzz(func(t *testing.T, selector string) {
		s, err := jms.ParseSelector(selector)
		if err != nil || s == nil {
			return
		}
		// Only the limit on nesting can refuse the negation of a valid selector.
		if negated, err := jms.ParseSelector("NOT (" + selector + ")"); err == nil && s.Matches(sample.Lookup) && negated.Matches(sample.Lookup) {
			t.Fatalf("%q and its negation both match", selector)
		} else if err != nil && !strings.Contains(err.Error(), "nested") {
			t.Fatal(err)
		}
	})
}
