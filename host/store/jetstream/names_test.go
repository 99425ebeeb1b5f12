package jetstream_test

import (
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"pgregory.net/rapid"

	"github.com/sluice-gateway/sluice/host/store/jetstream"
)

func TestNamesAreThoseOfTheManual(t *testing.T) {
	n := jetstream.NamesOf("a.b")
	same(t, []string{n.Stream("file1"), n.Stored("file1", "rates/EUR.USD"), n.Live("a/b c")},
		"sluice_a=2Eb_file1", "sluice.a=2Eb.store.file1.topic.rates.EUR%2EUSD", "sluice.a=2Eb.live.topic.a.b%20c")
}

func subjectIsFaithful(path string) bool {
	if strings.Contains("/"+path+"/", "//") { // not clean
		return true
	}
	subject := string(jetstream.AppendPath(nil, path))
	return must(jetstream.ParsePath(subject)) == path && server.IsValidPublishSubject(subject) && !strings.ContainsAny(subject, " \t\r\n\x00*>")
}

func TestAnyPathHasASubject(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		if !subjectIsFaithful(rapid.String().Draw(t, "path")) {
			t.Fatal("the subject is invalid or does not read back")
		}
	})
}

func FuzzSubject(f *testing.F) {
	f.Add("a/%2E. */\ufffd\xff")
	f.Fuzz(func(t *testing.T, path string) {
		if !subjectIsFaithful(path) {
			t.Error("the subject is invalid or does not read back")
		}
	})
}
